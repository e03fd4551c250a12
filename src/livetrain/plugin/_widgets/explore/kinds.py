"""The buttons for marking kinds of objects."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from qtpy.QtWidgets import QGridLayout, QInputDialog, QMenu, QWidget

from livetrain._project import KIND_COLOURS, MARK, Workbench
from livetrain.plugin._widgets.controls import (
    column,
    heading,
    menu_button,
    plain,
    row,
    swatch,
    toggle,
)
from livetrain.plugin._widgets.part import Part

_IN_A_ROW = 3


class KindsPart(Part):
    def __init__(self, bench: Workbench, call: Callable[..., None]) -> None:
        super().__init__(bench, call)
        grid = QGridLayout(buttons := QWidget())
        grid.setContentsMargins(0, 0, 0, 0)
        tip = "Then click a few objects of this kind. A second click takes a mark away."
        self.buttons = [toggle("", tip, partial(self._pick, n)) for n in range(len(KIND_COLOURS))]
        for number, widget in enumerate(self.buttons):
            widget.setIcon(swatch(KIND_COLOURS[number]))
            grid.addWidget(widget, *divmod(number, _IN_A_ROW))
        tip = "Go to the object whose kind is least sure"
        self._next = self.command(
            "Next unsure", tip, lambda: self.project.explorer.marking.go_to_least_sure()
        )
        self.menu = QMenu(self)
        self.menu.aboutToShow.connect(self._fill_menu)
        more = menu_button("", "Rename or add kinds", self.menu)
        column(self, row(heading("Kinds"), self._next, more), buttons)

    def draw(self) -> None:
        marking = self.project.explorer.marking
        names, counts = marking.kinds.names, Counter(mark.kind for mark in marking.kinds.marks)
        self.setVisible(self.workbench.settings.finds_objects)
        self._next.setEnabled(marking.kinds.is_learnt)
        for number, widget in enumerate(self.buttons):
            widget.setVisible(number < len(names))
            widget.setChecked(self.workbench.brush.tool == MARK and number == marking.chosen)
        for name, widget in zip(names, self.buttons, strict=False):
            widget.setText(f"{plain(name)} ({counts[name]})")

    def _pick(self, number: int) -> None:
        brush, marking = self.workbench.brush, self.project.explorer.marking
        is_again, marking.chosen = brush.tool == MARK and marking.chosen == number, number
        self.do(brush.pick_tool, None if is_again else MARK)

    def _fill_menu(self) -> None:
        marking = self.project.explorer.marking
        self.menu.clear()
        for number, name in enumerate(marking.kinds.names):
            self.menu.addAction(f"Rename {plain(name)}…", partial(self._rename, number, name))
        add = self.menu.addAction("Add a kind", partial(self.do, marking.add_kind))
        add.setEnabled(len(marking.kinds.names) < len(KIND_COLOURS))
        self.menu.addAction("Drop all marks…", partial(self.do, marking.ask_to_drop_marks))

    def _rename(self, number: int, old: str) -> None:
        name, is_given = QInputDialog.getText(self, "Rename the kind", "Name", text=old)
        if is_given:
            self.do(self.project.explorer.marking.rename, number, name)
