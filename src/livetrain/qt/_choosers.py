"""Choosing which metrics to plot: a search with pages, or in a narrow column a list."""

import math

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QComboBox, QLabel, QLineEdit, QPushButton, QWidget

from livetrain.qt._layout import row
from livetrain.qt._model.metrics import RATE, Metrics

_MAX_PLOTS = 6  # more do not fit a screen, and each one costs the GUI thread time
_MIN_PAGE = 2


class MetricSearch(QWidget):
    """Appears when there are too many metrics. Those that are pinned stay on every page."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._pinned, self._page = [RATE], 0
        self._is_needed = False
        self._search = QLineEdit(placeholderText="Find metrics by name", clearButtonEnabled=True)
        self._search.setToolTip(
            "Plot the metrics with this in their name. Commas separate several."
        )
        self._count = QLabel()
        self._back, self._next = QPushButton("◀"), QPushButton("▶")
        for button, tip in (self._back, "The metrics before"), (self._next, "The next metrics"):
            button.setToolTip(tip)
            button.setFixedWidth(28)
        parts = self._search, self._count, self._back, self._next
        self.setLayout(row(*parts, stretched=[self._search]))
        self._search.textChanged.connect(self._start_over)
        self._back.clicked.connect(self._turn)
        self._next.clicked.connect(self._turn)
        self.hide()

    def choose(self, metrics: Metrics) -> list[str]:
        names = metrics.names
        self._is_needed = len(names) > _MAX_PLOTS
        self.setVisible(self._is_needed)
        if not self._is_needed:
            return names
        pinned = [name for name in self._pinned if name in names]
        found = [name for name in metrics.search(self._search.text()) if name not in pinned]
        size = max(_MIN_PAGE, _MAX_PLOTS - len(pinned))
        self._page = max(0, min(self._page, math.ceil(len(found) / size) - 1))
        first = self._page * size
        page = found[first : first + size]
        span = f"{first + 1:,} to {first + len(page):,} of {len(found):,}"
        self._count.setText(span if found else "None found")
        self._back.setEnabled(first > 0)
        self._next.setEnabled(first + size < len(found))
        return sorted([*pinned, *page], key=lambda name: name == RATE)

    def is_pinned(self, metric: str) -> bool | None:
        return metric in self._pinned if self._is_needed else None

    def toggle_pin(self, metric: str) -> None:
        (self._pinned.remove if metric in self._pinned else self._pinned.append)(metric)
        self.changed.emit()

    def _start_over(self) -> None:
        self._page = 0
        self.changed.emit()

    def _turn(self) -> None:
        self._page += 1 if self.sender() is self._next else -1
        self.changed.emit()


class MetricList(QComboBox):
    """Chooses one metric: the first, until the user picks another."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._names: list[str] = []
        self._picked: str | None = None
        self.setToolTip("What the plot shows")
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.activated.connect(self._pick)

    def choose(self, metrics: Metrics) -> list[str]:
        if metrics.names != self._names:
            self._names = metrics.names
            self.clear()
            self.addItems(self._names)
        index = self._names.index(self._picked) if self._picked in self._names else 0
        if index != self.currentIndex() and self._names:
            self.setCurrentIndex(index)
        return self._names[index : index + 1]

    def is_pinned(self, metric: str) -> None:
        return None

    def toggle_pin(self, metric: str) -> None:
        pass

    def _pick(self, index: int) -> None:
        self._picked = self._names[index]
        self.changed.emit()
