"""The dock's controls, and what the user has chosen in them."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari.layers import Image, Labels
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QLineEdit, QMenu, QProgressBar, QPushButton, QWidget

from livetrain._control import BadInput
from livetrain.plugin._controls import Fold, choice, form_layout, row
from livetrain.plugin._layers import Pair, Source, alike, shape_of_layer
from livetrain.plugin._messages import Messages
from livetrain.plugin._overlays import is_overlay
from livetrain.plugin._picker import LayerPicker
from livetrain.plugin._settings import PreviewSettings, RunSettings, Settings

if TYPE_CHECKING:
    from livetrain.recipes import RecipeConfig as Recipe

NO_IMAGE = "Open an image first, or try File > Open Sample > livetrain."
_NO_LABELS = "There is no Labels layer. Press New, then paint a few strokes on it."
_PAINT = {
    "semantic": "Paint the background with label 1 and what you look for with label 2, then "
    "press Train.",
    "instance": "Paint the background with label 1, the inside of a few objects with 2, and the "
    "borders between touching ones with 3. Then press Train.",
}
_JOB_STEPS = 1000


class Form(QWidget):
    """The layer pickers, the settings, the buttons that start work, and lines for messages."""

    changed = Signal()

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self._viewer = viewer
        self.image = LayerPicker(viewer, Image)
        self.labels = LayerPicker(viewer, Labels)
        self.new = _button(
            "New", "Add an empty Labels layer that fits the image, and start painting"
        )
        self.kind = choice({"Classes of pixels": "semantic", "Separate objects": "instance"})
        self.settings, self.preview = RunSettings(), PreviewSettings()
        self.open = _button("Open…", "Bring back an earlier run, or follow one that is training")
        self.train = _button("Train", "Train a new network")
        self.go_on = _button("Continue", "Train this run's network further")
        self.use = _button("Use", "Predict with this run's network, or export it")
        self.use.setMenu(QMenu(self.use))
        self.cancel = _button("Cancel", "Give up; files that are complete stay")
        self._more: dict[QWidget, tuple[LayerPicker, LayerPicker]] = {}
        self._folder = QLineEdit()
        self._folder.setReadOnly(True)
        self._folder.setPlaceholderText("None yet")
        self.messages, self._progress = Messages(), QProgressBar()
        self._progress.setRange(0, _JOB_STEPS)
        self._job = row(self._progress, self.cancel)
        self._job.hide()

        self._layout = layout = form_layout(
            self,
            {
                "Image": (self.image, "The image to segment"),
                "Labels": (row(self.labels, self.new), "Your strokes or masks"),
                "Find": (self.kind, "Objects get a number each, so that touching cells come apart"),
                "Run": (row(self._folder, self.open), "The folder with its strokes and its model"),
            },
        )
        layout.addRow(Fold("Settings", self.settings, "What most runs can leave as it is"))
        layout.addRow(Fold("Preview", self.preview, "Where and how often the preview is made"))
        layout.addRow(row(self.train, self.go_on, self.use, stretched=3))
        for widget in (self.messages, self._job):
            layout.addRow(widget)
        self.settings.add_pair.clicked.connect(self.add_pair)
        for box in (self.kind, self.settings.sparse):
            box.currentIndexChanged.connect(self.changed)
        for signal in (
            self.image.changed,
            self.labels.changed,
            self.settings.images.line.textChanged,
        ):
            signal.connect(self.changed)

    @property
    def guidance(self) -> str:
        """What to do next, while there is no run."""
        if self.settings.images.path:
            return "Press Train to learn from the folder."
        if self.image.layer is None:
            return NO_IMAGE
        if self.labels.layer is None:
            return _NO_LABELS
        is_sparse = self.settings.sparse.currentData()
        return _PAINT[self.kind.currentData()] if is_sparse else "Press Train."

    def read_settings(self) -> Settings:
        return self.settings.read(self.kind.currentData())

    def show_recipe(self, recipe: "Recipe") -> None:
        """Show what a run's labels mean, lest Train take them for something else."""
        settings = self.settings
        chosen = {
            self.kind: recipe.kind,
            settings.sparse: recipe.sparse,
            settings.ndim: recipe.ndim,
        }
        for box, value in chosen.items():
            box.setCurrentIndex(box.findData(value))

    def source(self, image: Image | None = None, labels: Labels | None = None) -> Source:
        """Return an image, by default the picked one, with its channels."""
        image = self.image.layer if image is None else image
        if image is None:
            raise BadInput(NO_IMAGE)
        channels = self.settings.channels.currentData()
        if channels == "layers":
            return Source(alike(image, [x for x in self._viewer.layers if not is_overlay(x)]))
        lacks_axis = labels is not None and shape_of_layer(labels) == shape_of_layer(image)[1:]
        return Source([image], channels_first=channels == "axis" or (lacks_axis and not image.rgb))

    def pairs(self) -> list[Pair]:
        """Return the picked layers, or say what is missing."""
        found: list[Pair] = []
        for image, labels in [(self.image, self.labels), *self._more.values()]:
            if image.layer is None or labels.layer is None:
                raise BadInput(NO_IMAGE if image.layer is None else _NO_LABELS)
            if all(pair.labels is not labels.layer for pair in found):
                found.append(Pair(self.source(image.layer, labels.layer), labels.layer))
        return found

    def add_pair(self) -> tuple[LayerPicker, LayerPicker]:
        """Add a row for one more image and its labels, with the next layers picked."""
        pickers = LayerPicker(self._viewer, Image), LayerPicker(self._viewer, Labels)
        for picker in pickers:
            picker.setMinimumWidth(50)
            picker.setCurrentIndex(min(len(self._more) + 1, picker.count() - 1))
        remove = _button("\N{MULTIPLICATION SIGN}", "Do not train on this pair")
        line = row(*pickers, remove, stretched=2)
        line.setToolTip("Another image and its labels")
        remove.clicked.connect(lambda: self._remove_pair(line))
        self._layout.insertRow(2 + len(self._more), "And", line)
        self._more[line] = pickers
        return pickers

    def pick(self, pairs: list[Pair]) -> None:
        """Show the layers of a run that has been opened."""
        for line in list(self._more):
            self._remove_pair(line)
        for number, pair in enumerate(pairs):
            image, labels = self.add_pair() if number else (self.image, self.labels)
            image.pick(pair.source.layer)
            if pair.labels is not None:
                labels.pick(pair.labels)

    def update_for(
        self, *, busy: bool, folder: Path | None, has_model: bool, job: float | None
    ) -> None:
        for widget in (self.image, self.labels, self.kind, self.train, self.open, *self._more):
            widget.setEnabled(not busy)
        self.settings.set_busy(busy)
        self.new.setEnabled(not busy and self.image.layer is not None)
        self.go_on.setEnabled(not busy and folder is not None)
        self.use.setEnabled(has_model and job is None)
        self._job.setVisible(job is not None)
        self._progress.setValue(round(_JOB_STEPS * (job or 0)))
        if self._folder.text() != str(folder or ""):
            self._folder.setText(str(folder or ""))

    def _remove_pair(self, line: QWidget) -> None:
        del self._more[line]
        taken = self._layout.takeRow(line)
        for item in (taken.labelItem, taken.fieldItem):
            item.widget().deleteLater()


def _button(text: str, tooltip: str) -> QPushButton:
    button = QPushButton(text)
    button.setToolTip(tooltip)
    return button
