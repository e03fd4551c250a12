"""The widgets for the settings that are folded away: of a run, and of its preview."""

from collections.abc import Callable
from functools import partial
from typing import Any

from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QCheckBox, QComboBox, QDoubleSpinBox, QPushButton, QSpinBox, QWidget

from livetrain._workbench import Workbench
from livetrain.plugin._widgets.controls import FolderField, button, choice, form_layout

_CHANNELS = {"This layer": None, "All layers of its shape": "layers", "Its first axis": "axis"}
_DEVICES = {"Automatic": None, "CPU": "cpu", "CUDA": "cuda", "MPS": "mps"}
_REGIONS = {"What is visible": "view", "A rectangle": "rectangle", "The whole image": "whole"}


class SettingsForm(QWidget):
    """A form whose widgets edit the workbench's settings. ``call`` runs a change, and redraws."""

    def __init__(self, workbench: Workbench, call: Callable[..., None]) -> None:
        super().__init__()
        self.workbench, self.call = workbench, call
        self._boxes: dict[str, QComboBox] = {}

    def bound(self, name: str, widget: Any) -> Any:
        """Make a widget set the setting with this name."""
        change = partial(self.call, setattr, self.workbench.settings, name)
        if isinstance(widget, QComboBox):
            self._boxes[name] = widget
            widget.currentIndexChanged.connect(lambda: change(widget.currentData()))
        elif isinstance(widget, FolderField):
            widget.line.textChanged.connect(lambda: change(widget.path))
        elif isinstance(widget, QCheckBox):
            widget.toggled.connect(change)
        else:
            widget.valueChanged.connect(change)
        return widget

    def command(self, text: str, tooltip: str, command: Callable[[], object]) -> QPushButton:
        return button(text, tooltip, partial(self.call, command))

    def draw(self) -> None:
        for name, box in self._boxes.items():
            with QSignalBlocker(box):
                box.setCurrentIndex(box.findData(getattr(self.workbench.settings, name)))


class RunSettings(SettingsForm):
    """The rare settings. All but the learning rate are for the next start."""

    def __init__(self, workbench: Workbench, call: Callable[..., None]) -> None:
        super().__init__(workbench, call)
        bound = self.bound
        self.sparse = bound("sparse", choice({"Strokes": True, "Full masks": False}))
        self.ndim = bound("ndim", choice({"2D, slice by slice": 2, "3D": 3}))
        self.channels = bound("channels", choice(_CHANNELS))
        size = bound("size", choice({size.title(): size for size in ("small", "medium", "large")}))
        self.epochs = bound("epochs", QSpinBox(maximum=1_000_000, specialValueText="Until stopped"))
        # With keyboard tracking, typing 0.005 would set 0.0 on the way.
        self.rate = QDoubleSpinBox(decimals=6, maximum=1, keyboardTracking=False)
        self.rate.setMinimum(1e-6)
        self.rate.setStepType(QDoubleSpinBox.StepType.AdaptiveDecimalStepType)
        self.rate.valueChanged.connect(partial(call, workbench.set_learning_rate))
        self._drawn_rate = 0.0
        self.start_from = bound("start_from", FolderField("A new network", "Choose a run"))
        self.images = bound("image_folder", FolderField("The layers above", "Choose the images"))
        labels = bound("label_folder", FolderField("The same folder", "Choose the labels"))
        self.add_pair = self.command("Add a layer pair", "", workbench.selection.add_pick)
        rows = {
            "Labels are": (self.sparse, "In strokes, 0 is unlabelled. In masks, 0 is background."),
            "Stacks": (self.ndim, "3D uses the neighbouring slices, and the layer's scale along Z"),
            "Channels": (self.channels, "Where the image's channels are. RGB needs no setting."),
            "Network": (size, "A larger one sees more of the image at once, but needs a GPU"),
            "Device": (bound("device", choice(_DEVICES)), "Automatic takes a GPU if there is one"),
            "Epochs": (self.epochs, "An epoch takes about a second"),
            "Learning rate": (self.rate, "Takes effect at once, also during training"),
            "Start from": (self.start_from, "An earlier run, whose network is trained further"),
            "Image folder": (self.images, "Train on files instead of the layers"),
            "Label folder": (labels, "Their labels, paired by name"),
            "": (self.add_pair, "Train on another image and its labels too"),
        }
        form_layout(self, rows)
        self._for_next_start = [widget for widget, _ in rows.values() if widget is not self.rate]

    def draw(self) -> None:
        super().draw()
        is_busy, rate = self.workbench.is_busy, self.workbench.settings.learning_rate
        for widget in self._for_next_start:
            widget.setEnabled(not is_busy)
        if rate != self._drawn_rate:  # otherwise the user may be typing
            self._drawn_rate = rate
            with QSignalBlocker(self.rate):
                self.rate.setValue(rate)


class PreviewSettings(SettingsForm):
    """Where and how often the preview is made. All of it can change at any time."""

    def __init__(self, workbench: Workbench, call: Callable[..., None]) -> None:
        super().__init__(workbench, call)
        self.region = self.bound("preview_region", choice(_REGIONS))
        every = QSpinBox(maximum=10_000, value=1, specialValueText="On demand")
        self.every = self.bound("preview_every", every)
        self.uncertainty = self.bound("show_uncertainty", QCheckBox("Show uncertainty"))
        self.now = self.command("Update now", "", workbench.update_previews)
        rows = {
            "Region": (self.region, "The part that is previewed. A smaller one is quicker."),
            "Every N epochs": (self.every, "Preview every N epochs. With 0, only on demand."),
            "": (self.uncertainty, "Marks in yellow where the network is unsure: paint there next"),
            " ": (self.now, "Preview the latest epoch"),
        }
        form_layout(self, rows)
