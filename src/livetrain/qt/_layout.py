"""Rows and columns of widgets with no margins."""

from collections.abc import Collection

from qtpy.QtWidgets import QBoxLayout, QWidget


def row(*items: QWidget | QBoxLayout, stretched: Collection[QWidget] = ()) -> QBoxLayout:
    return _box(QBoxLayout.Direction.LeftToRight, items, stretched)


def column(*items: QWidget | QBoxLayout, stretched: Collection[QWidget] = ()) -> QBoxLayout:
    return _box(QBoxLayout.Direction.TopToBottom, items, stretched)


def _box(
    direction: QBoxLayout.Direction,
    items: Collection[QWidget | QBoxLayout],
    stretched: Collection[QWidget],
) -> QBoxLayout:
    layout = QBoxLayout(direction)
    layout.setContentsMargins(0, 0, 0, 0)
    for item in items:
        add = layout.addWidget if isinstance(item, QWidget) else layout.addLayout
        add(item, int(item in stretched))
    return layout
