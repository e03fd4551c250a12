"""The table of the model's layers."""

from collections.abc import Mapping

from qtpy.QtGui import QColor, QPalette
from qtpy.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem
from superqt import QCollapsible

from livetrain._control import LayerFigures, Severity
from livetrain.qt._model.marks import SEVERITY_COLOURS

_COLUMNS = {
    "Layer": "",
    "Weights": "The norm of its weights",
    "Gradient": "The norm of their gradient",
    "Update": "The norm of one step's change, as a ratio to that of the weights",
    "Dead": "The share of its units that the next ReLU sets to zero for a whole batch",
    "": "",
}


class LayersView(QCollapsible):
    """A table that unfolds. The odd layers are in colour."""

    def __init__(self) -> None:
        super().__init__("Layers")
        self._layers: Mapping[str, LayerFigures] = {}
        self._drawn: Mapping[str, LayerFigures] = {}
        self._rows = QTreeWidget(rootIsDecorated=False, uniformRowHeights=True)
        self._rows.setHeaderLabels(list(_COLUMNS))
        for column, tip in enumerate(_COLUMNS.values()):
            self._rows.headerItem().setToolTip(column, tip)
        self._rows.header().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self._rows.header().setResizeContentsPrecision(100)
        self.addWidget(self._rows)
        self.layout().setContentsMargins(0, 0, 0, 0)
        self.setDuration(0)  # each frame would recompose a window that holds an OpenGL canvas
        self.toggleButton().setToolTip("Show each layer's weights, gradient and update")
        # The arrows are painted once, so their colour must suit any theme.
        palette = QPalette()
        palette.setColor(QPalette.ColorRole.WindowText, QColor("gray"))
        self.toggleButton().setPalette(palette)
        self.setCollapsedIcon("▶")
        self.setExpandedIcon("▼")
        self.toggled.connect(self._draw)
        self.hide()

    def read(self, layers: Mapping[str, LayerFigures]) -> None:
        if layers is not self._layers:
            self._layers = layers
            odd = sum(bool(each.note) for each in layers.values())
            self.setText("Layers" + f" ({odd} odd)" * bool(odd))
            self.setVisible(bool(layers))
            self._draw()

    def show_layer(self, name: str) -> None:
        if name in self._layers:
            self.expand(animate=False)
            self._rows.setCurrentItem(self._rows.topLevelItem(list(self._layers).index(name)))

    def _draw(self) -> None:
        if not self.isExpanded() or self._drawn is self._layers:
            return
        if list(self._drawn) != list(self._layers):
            self._rows.clear()
            self._rows.addTopLevelItems([QTreeWidgetItem([name]) for name in self._layers])
        self._drawn = self._layers
        for number, figures in enumerate(self._layers.values()):
            row = self._rows.topLevelItem(number)
            numbers = figures.weight_norm, figures.gradient_norm, figures.update_ratio
            dead = "" if figures.dead_share is None else f"{figures.dead_share:.0%}"
            texts = ["" if each is None else f"{each:.3g}" for each in numbers]
            for column, text in enumerate([*texts, dead, figures.note], 1):
                row.setText(column, text)
            row.setForeground(len(_COLUMNS) - 1, QColor(SEVERITY_COLOURS[Severity.WARNING]))
