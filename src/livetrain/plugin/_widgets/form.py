"""The dock's controls, above the panel."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QComboBox, QFileDialog, QLineEdit, QProgressBar, QPushButton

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
        self._rows: list[_PairRow] = []
        self._first = _PairRow(self, 0)
        self.image, self.labels = self._first.image, self._first.labels
        self._new = self.command("New", "Add an empty Labels layer to paint on", bench.add_labels)
        self.kind = self.bound("kind", choice({x.title: key for key, x in list_recipes().items()}))
        self.settings, self.preview = RunSettings(bench, call), PreviewSettings(bench, call)
        self._open = self.command("Open…", "Open an earlier run, or watch one", self._choose_run)
        self._train = self.command("Train", "Train a new network", bench.train)
        self._continue = self.command("Continue", "Train this run further", bench.continue_training)
        self._use = QPushButton("Use", toolTip="Predict with this run's network, or export it")
        self._use.setMenu(use_menu(self, bench, call))
        self._folder = QLineEdit(readOnly=True, placeholderText="None yet")
        self._status, self._problems = text_label(), text_label()
        self._problems.setStyleSheet("color: #E5484D")
        self._progress = QProgressBar(maximum=_JOB_STEPS)
        cancel = self.command("Cancel", "Stop. Files that are complete stay.", bench.cancel_job)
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
        is_idle = not bench.is_busy
        self._draw_rows(is_idle)
        for widget in (self.kind, self._train, self._open):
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

    def _draw_rows(self, is_enabled: bool) -> None:
        wanted = len(self.workbench.selection.picks) - 1
        while len(self._rows) > wanted:
            taken = self._layout.takeRow(1 + len(self._rows))
            self._rows.pop()
            for item in (taken.labelItem, taken.fieldItem):
                item.widget().deleteLater()
        while len(self._rows) < wanted:
            self._rows.append(pair := _PairRow(self, len(self._rows) + 1))
            line = row(pair.image, pair.labels, pair.remove_button(), stretched=2)
            line.setToolTip("Another image and its labels")
            self._layout.insertRow(1 + len(self._rows), "And", line)
        for pair in (self._first, *self._rows):
            pair.draw(is_enabled)

    def _choose_run(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Open a run", str(runs_folder())):
            self.workbench.open_run(folder)


class _PairRow:
    """The boxes for the n-th picked image and its labels."""

    def __init__(self, form: SettingsForm, number: int) -> None:
        self._call, self._selection, self._number = form.call, form.workbench.selection, number
        self._widgets = [self.image, self.labels] = [choice({}), choice({})]
        self.image.currentIndexChanged.connect(self._pick_image)
        self.labels.currentIndexChanged.connect(self._pick_labels)
        for box in self._widgets:
            box.setMinimumWidth(50)

    def remove_button(self) -> QPushButton:
        remove = partial(self._call, self._selection.remove_pick, self._number)
        self._widgets.append(button("\N{MULTIPLICATION SIGN}", "Do not train on this pair", remove))
        return self._widgets[-1]

    def draw(self, is_enabled: bool) -> None:
        selection, pick = self._selection, self._selection.picks[self._number]
        _draw_box(self.image, selection.images, pick.image)
        _draw_box(self.labels, selection.labels, pick.labels)
        for widget in self._widgets:
            widget.setEnabled(is_enabled)

    def _pick_image(self, index: int) -> None:
        selection = self._selection
        self._call(selection.pick_image, selection.picks[self._number], selection.images[index])

    def _pick_labels(self, index: int) -> None:
        selection = self._selection
        self._call(selection.pick_labels, selection.picks[self._number], selection.labels[index])


def _draw_box(box: QComboBox, layers: Sequence[Layer], picked: Any) -> None:
    names = [layer.name for layer in layers]
    with QSignalBlocker(box):
        if names != [box.itemText(index) for index in range(box.count())]:
            box.clear()
            box.addItems(names)
        box.setCurrentIndex(layers.index(picked) if picked in layers else -1)
