"""The settings that are folded away: of a run, and of its preview."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from qtpy.QtCore import QSignalBlocker, Signal
from qtpy.QtWidgets import QCheckBox, QDoubleSpinBox, QPushButton, QSpinBox, QWidget

from livetrain.plugin._controls import FolderField, choice, form_layout

_DEFAULT_RATE = 0.005  # only shown: a run that is not told otherwise takes the recipe's own


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What the user has chosen for a new run. ``folders`` takes the place of the layers."""

    kind: Literal["semantic", "instance"]
    sparse: bool
    ndim: int
    size: Literal["small", "medium", "large"]
    device: str | None
    epochs: int | None
    rate: float | None
    start_from: Path | None
    folders: tuple[Path, Path] | None


class RunSettings(QWidget):
    """The rare settings. All but the learning rate are for the next press of Train."""

    rateChosen = Signal(float)

    def __init__(self) -> None:
        super().__init__()
        self.sparse = choice({"Strokes": True, "Full masks": False})
        self.ndim = choice({"2D, slice by slice": 2, "3D": 3})
        self.channels = choice(
            {"This layer": None, "All layers of its shape": "layers", "Its first axis": "axis"}
        )
        self.network = choice({size.title(): size for size in ("small", "medium", "large")})
        self.device = choice({"Automatic": None, "CPU": "cpu", "CUDA": "cuda", "MPS": "mps"})
        self.epochs = QSpinBox()
        self.epochs.setRange(0, 1_000_000)
        self.epochs.setSpecialValueText("Until stopped")
        self.rate = QDoubleSpinBox()
        self.rate.setDecimals(6)
        self.rate.setRange(1e-6, 1)
        self.rate.setStepType(QDoubleSpinBox.StepType.AdaptiveDecimalStepType)
        self.rate.setKeyboardTracking(False)  # or typing 0.005 would set 0.0 on the way
        self.rate.setValue(_DEFAULT_RATE)
        self.rate.valueChanged.connect(self._choose_rate)
        self._is_rate_chosen = False
        self._run_rate: float | None = None
        self.start_from = FolderField("A new network", "Choose a run to start from")
        self.images = FolderField("The layers above", "Choose a folder of images")
        self.labels = FolderField("The same folder", "Choose a folder of labels")
        self.add_pair = QPushButton("Add a layer pair")
        rows = {
            "Labels are": (self.sparse, "With strokes, 0 is unlabelled; in full masks, background"),
            "Stacks": (self.ndim, "3D uses the neighbouring slices, and the layer's scale along Z"),
            "Channels": (self.channels, "Where the image's channels are. RGB needs no setting."),
            "Network": (self.network, "A larger one sees further, and wants a GPU"),
            "Device": (self.device, "Automatic takes a GPU if there is one"),
            "Epochs": (self.epochs, "An epoch takes about a second"),
            "Learning rate": (self.rate, "Takes effect at once, also during training"),
            "Start from": (self.start_from, "An earlier run, whose network is to learn on"),
            "Image folder": (self.images, "Train on files in place of the layers"),
            "Label folder": (self.labels, "Their labels, paired by name"),
            "": (self.add_pair, "Train on another image and its labels too"),
        }
        form_layout(self, rows)
        self._for_next_run = [widget for widget, _ in rows.values() if widget is not self.rate]

    def read(self, kind: Any) -> Settings:
        images = self.images.path
        return Settings(
            kind=kind,
            sparse=self.sparse.currentData(),
            ndim=self.ndim.currentData(),
            size=self.network.currentData(),
            device=self.device.currentData(),
            epochs=self.epochs.value() or None,
            rate=self.rate.value() if self._is_rate_chosen else None,
            start_from=self.start_from.path,
            folders=(images, self.labels.path or images) if images else None,
        )

    def set_busy(self, busy: bool) -> None:
        for widget in self._for_next_run:
            widget.setEnabled(not busy)

    def show_rate(self, rate: float) -> None:
        """Follow the run's own rate, which a rewind or a fault may set back."""
        if rate != self._run_rate:
            self._run_rate = rate
            with QSignalBlocker(self.rate):
                self.rate.setValue(rate)

    def _choose_rate(self, rate: float) -> None:
        self._is_rate_chosen = True
        self.rateChosen.emit(rate)


class PreviewSettings(QWidget):
    """Where and how often the preview is made. All of it can change at any time."""

    def __init__(self) -> None:
        super().__init__()
        self.region = choice(
            {"What is on show": "view", "A rectangle": "rectangle", "The whole image": "whole"}
        )
        self.every = QSpinBox()
        self.every.setRange(0, 10_000)
        self.every.setValue(1)
        self.every.setSpecialValueText("On demand")
        self.doubt = QCheckBox("Show uncertainty")
        self.now = QPushButton("Update now")
        form_layout(
            self,
            {
                "Region": (self.region, "The part that is previewed. A smaller one is quicker."),
                "Epochs apart": (self.every, "How often the preview is updated; 0 is on demand"),
                "": (self.doubt, "Lights up where the network is unsure: paint there next"),
                " ": (self.now, "Preview the latest epoch"),
            },
        )
