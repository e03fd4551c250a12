"""The dock's controls, above the panel."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QComboBox, QFileDialog, QLineEdit, QProgressBar, QPushButton, QWidget

from livetrain._workbench import Layer, Workbench, runs_folder
from livetrain.plugin._widgets.controls import Section, button, choice, form_layout, row, text_label
from livetrain.plugin._widgets.settings import PreviewSettings, RunSettings, SettingsForm
from livetrain.plugin._widgets.use_menu import use_menu
from livetrain.recipes import list_recipes

_JOB_STEPS = 1000


class Form(SettingsForm):
    """The layers to train on, the settings, the buttons that start work, and the messages."""

    def __init__(self, bench: Workbench, call: Callable[..., None]) -> None:
        super().__init__(bench, call)
        self._rows: list[tuple[QComboBox, QComboBox, QWidget]] = []
        self.image, self.labels = self._layer_boxes(0)
        self._new = button(
            "New",
            "Add an empty Labels layer for the image, and start painting",
            partial(call, bench.add_labels),
        )
        self.kind = self.bound(
            "kind", choice({x.title: name for name, x in list_recipes().items()})
        )
        self.settings, self.preview = RunSettings(bench, call), PreviewSettings(bench, call)
        self._open = button(
            "Open…", "Open an earlier run, or watch one that is training", self._choose_run
        )
        self._train = button("Train", "Train a new network", partial(call, bench.train))
        self._continue = button(
            "Continue", "Train this run's network further", partial(call, bench.continue_training)
        )
        self._use = QPushButton("Use", toolTip="Predict with this run's network, or export it")
        self._use.setMenu(use_menu(self, bench, call))
        self._folder = QLineEdit(readOnly=True, placeholderText="None yet")
        self._status, self._problems = text_label(), text_label()
        self._problems.setStyleSheet("color: #E5484D")
        self._progress = QProgressBar(maximum=_JOB_STEPS)
        cancel = button(
            "Cancel", "Stop predicting. Files that are complete stay.", bench.cancel_job
        )
        self._job = row(self._progress, cancel)

        rows = {
            "Image": (self.image, "The image to segment"),
            "Labels": (row(self.labels, self._new), "Your strokes or masks"),
            "Find": (self.kind, "Objects get a number each, so that touching cells are separated"),
            "Run": (row(self._folder, self._open), "The folder with its strokes and its model"),
        }
        self._layout = layout = form_layout(self, rows)
        layout.addRow(Section("Settings", self.settings, "Most runs need no change here"))
        layout.addRow(Section("Preview", self.preview, "Where and how often the preview is made"))
        buttons = row(self._train, self._continue, self._use, stretched=3)
        for widget in (buttons, self._status, self._problems, self._job):
            layout.addRow(widget)

    def draw(self) -> None:
        super().draw()
        bench, selection = self.workbench, self.workbench.selection
        self.settings.draw()
        self._draw_picks()
        is_idle = not bench.is_busy
        for widget in (
            self.image,
            self.labels,
            self.kind,
            self._train,
            self._open,
            *(x[2] for x in self._rows),
        ):
            widget.setEnabled(is_idle)
        self._new.setEnabled(is_idle and bool(selection.images))
        self._continue.setEnabled(bench.can_continue)
        self._use.setEnabled(bench.can_use_model)
        self._job.setVisible(bench.job is not None)
        self._progress.setValue(round(_JOB_STEPS * bench.job.fraction) if bench.job else 0)
        self._status.setText(bench.status)
        self._problems.setText("\n".join(bench.problems))
        self._problems.setVisible(bool(bench.problems))
        if self._folder.text() != (folder := str((bench.run and bench.run.handle.folder) or "")):
            self._folder.setText(folder)

    def _draw_picks(self) -> None:
        selection = self.workbench.selection
        while len(self._rows) >= len(selection.picks):
            taken = self._layout.takeRow(self._rows.pop()[2])
            for item in (taken.labelItem, taken.fieldItem):
                item.widget().deleteLater()
        while (number := len(self._rows) + 1) < len(selection.picks):
            boxes = self._layer_boxes(number)
            drop = partial(self.call, lambda number: selection.picks.pop(number), number)
            line = row(
                *boxes,
                button("\N{MULTIPLICATION SIGN}", "Do not train on this pair", drop),
                stretched=2,
            )
            line.setToolTip("Another image and its labels")
            self._layout.insertRow(1 + number, "And", line)
            self._rows.append((*boxes, line))
        for pick, (image, labels, *_) in zip(
            selection.picks, [(self.image, self.labels), *self._rows], strict=True
        ):
            _draw_box(image, selection.images, pick.image)
            _draw_box(labels, selection.labels, pick.labels)

    def _layer_boxes(self, number: int) -> tuple[QComboBox, QComboBox]:
        selection, image, labels = self.workbench.selection, choice({}), choice({})
        image.currentIndexChanged.connect(
            lambda n: self.call(selection.pick_image, selection.picks[number], selection.images[n])
        )
        labels.currentIndexChanged.connect(
            lambda n: self.call(selection.pick_labels, selection.picks[number], selection.labels[n])
        )
        for box in (image, labels):
            box.setMinimumWidth(50)
        return image, labels

    def _choose_run(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Open a run", str(runs_folder())):
            self.call(self.workbench.open_run, folder)


def _draw_box(box: QComboBox, layers: Sequence[Layer], picked: Any) -> None:
    names = [layer.name for layer in layers]
    with QSignalBlocker(box):
        if names != [box.itemText(index) for index in range(box.count())]:
            box.clear()
            box.addItems(names)
        box.setCurrentIndex(layers.index(picked) if picked in layers else -1)
