"""The runs that are laid over the panel's own, and the settings in which they differ."""

from html import escape
from itertools import count

from qtpy.QtCore import Qt, Signal
from qtpy.QtGui import QColor, QIcon, QPixmap, QStandardItem, QStandardItemModel
from qtpy.QtWidgets import QHeaderView, QPushButton, QTreeView

from livetrain._control import curve_colour
from livetrain._runs.handles import RunHandle
from livetrain.qt._model.metrics import OWN_COLOURS, NamedRun, shortened
from livetrain.qt._model.tables import differing_settings


class Comparison(QTreeView):
    """A row for each run, and a column for each setting that differs. Hidden with no other run."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__(rootIsDecorated=False, visible=False)
        self._model = QStandardItemModel(self)
        self.runs: list[NamedRun] = []
        self._table: list[list[str]] = []
        self.setModel(self._model)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setSelectionMode(QTreeView.SelectionMode.NoSelection)
        self.setEditTriggers(QTreeView.EditTrigger.NoEditTriggers)
        self.header().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.header().setMinimumSectionSize(24)
        self.setToolTip("The runs in the plots, with the settings that differ")

    def add(self, run: RunHandle, name: str | None) -> None:
        """Add a run, in place of one from the same folder."""
        self.runs = [e for e in self.runs if not run.folder or e.run.folder != run.folder]
        names, colours = {e.name for e in self.runs}, {e.colour for e in self.runs}
        stem = str(name or (run.folder and run.folder.absolute().name) or "other run")
        name = next(x for n in count(1) if (x := f"{stem} {n}" if n > 1 else stem) not in names)
        colour = next(x for n in count(OWN_COLOURS) if (x := curve_colour(n)) not in colours)
        self.runs.append(NamedRun(run, name, colour))
        self._table = []
        self.changed.emit()

    def remove_all(self) -> None:
        self.runs = []
        self.changed.emit()

    def read(self, own: RunHandle | None) -> None:
        """Bring the other runs and the table up to date."""
        self.setVisible(bool(self.runs))
        if not self.runs:
            return
        for entry in self.runs:
            entry.run.refresh()  # if that fails, what was read so far stays
        rows = [NamedRun(own, "this run", curve_colour(0))] if own else []
        rows += self.runs
        header, *values = differing_settings([row.run for row in rows])
        table = [["", "Run", *header]]
        table += (["", row.name, *each] for row, each in zip(rows, values, strict=True))
        if table != self._table:
            self._table = table
            self._fill(rows)

    def _fill(self, rows: list[NamedRun]) -> None:
        self._model.clear()
        self._model.setHorizontalHeaderLabels([shortened(text) for text in self._table[0]])
        for entry, texts in zip(rows, self._table[1:], strict=True):
            items = [QStandardItem(shortened(text)) for text in texts]
            for item, text in zip(items[1:], texts[1:], strict=True):
                item.setToolTip(f"<p>{escape(text[:2000])}</p>")
            swatch = QPixmap(10, 10)
            swatch.fill(QColor(entry.colour))
            items[1].setIcon(QIcon(swatch))
            self._model.appendRow(items)
            if entry in self.runs:
                remove = QPushButton("✕", flat=True, toolTip="Take this run out of the plots")
                remove.setFixedSize(22, self.fontMetrics().height() + 2)
                remove.setStyleSheet("QPushButton {padding: 0; min-height: 0}")
                remove.setProperty("run", entry.name)
                remove.clicked.connect(self._remove)
                self.setIndexWidget(items[0].index(), remove)
        bars = self.header().sizeHint().height() + self.horizontalScrollBar().sizeHint().height()
        self.setFixedHeight(bars + min(len(rows), 5) * self.sizeHintForRow(len(rows) - 1) + 6)

    def _remove(self) -> None:
        name = self.sender().property("run")
        self.runs = [entry for entry in self.runs if entry.name != name]
        self.changed.emit()
