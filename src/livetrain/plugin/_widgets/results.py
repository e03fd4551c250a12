"""The dock's last part: correcting the result, and writing it out."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from qtpy.QtCore import Qt, QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QFileDialog, QProgressBar, QWidget

from livetrain._workbench import TOOLS, Workbench
from livetrain.plugin._widgets.controls import (
    button,
    column,
    heading,
    plain_tip,
    row,
    text_label,
    toggle,
)
from livetrain.plugin._widgets.part import Part
from livetrain.plugin._widgets.settings import SettingsDialog

_JOB_STEPS = 1000


class ResultsPart(Part):
    def __init__(
        self, bench: Workbench, call: Callable[..., None], settings: SettingsDialog
    ) -> None:
        super().__init__(bench, call)
        self.count = text_label()
        self.count.setWordWrap(False)
        self.count.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self._tools = {x: toggle(x, tip, partial(self._pick_tool, x)) for x, tip in TOOLS.items()}
        tips = {
            "accept": ("Accept image", "This result is right. The network learns from it."),
            "undo": ("Undo", "Take back the last correction"),
            "discard": ("Discard", "Drop this image's corrections. Its strokes stay."),
        }
        self._accept, self._undo, self._discard = (
            button(*texts, partial(self._correct, name)) for name, texts in tips.items()
        )
        tools = row(*self._tools.values(), stretched=len(TOOLS))
        self._correcting = QWidget()
        column(self._correcting, tools, row(self._accept, self._undo, self._discard))

        tip = "Write tables, outlines and label images for all images"
        self._export = button("Export results…", tip, self._choose_folder)
        self._export.setStyleSheet("font-weight: bold")
        self._show = button("Show", "Open the folder with the results", self._show_folder)
        tip = "Leave out small objects, and choose Fiji or QuPath"
        self._options = button("Options…", tip, partial(settings.show_page, settings.results))
        self._exporting = row(self._export, self._show, self._options)
        self._progress = QProgressBar(maximum=_JOB_STEPS)
        cancel = self.command("Cancel", "Stop. Files that are complete stay.", bench.jobs.cancel)
        self._job = row(self._progress, cancel)
        top = row(heading("4  Results"), self.count, stretched=0)
        top.layout().setStretch(1, 1)
        column(self, top, self._correcting, self._exporting, self._job)

    def draw(self) -> None:
        bench, project, job = self.workbench, self.workbench.project, self.workbench.jobs.current
        if self.count.text() != (text := bench.measurements.text):
            self.count.setText(text)
            self.count.setToolTip(plain_tip(text))
        self._exporting.setVisible(job is None)
        self._job.setVisible(job is not None)
        self._progress.setValue(round(_JOB_STEPS * job.fraction) if job else 0)
        self._options.setVisible(not bench.settings.makes_images)
        self._show.setVisible(bench.jobs.last_export is not None)
        self._correcting.setVisible(bool(project and project.corrections.tools))
        if project:
            corrections = project.corrections
            for name, widget in self._tools.items():
                widget.setVisible(name in corrections.tools)
                widget.setToolTip(corrections.tools.get(name, ""))
                widget.setEnabled(corrections.can_correct)
                widget.setChecked(name == bench.brush.tool)
            self._accept.setEnabled(corrections.can_accept)
            self._undo.setEnabled(corrections.can_undo)
            self._discard.setEnabled(corrections.can_discard)
        self._export.setEnabled(bench.jobs.has_results)

    def _pick_tool(self, name: str) -> None:
        brush = self.workbench.brush
        self.do(brush.pick_tool, None if brush.tool == name else name)

    def _correct(self, command: str) -> None:
        if project := self.workbench.project:
            self.do(getattr(project.corrections, command))

    def _choose_folder(self) -> None:
        jobs, project = self.workbench.jobs, self.workbench.project
        start = str(jobs.last_export or (project.folder if project else ""))
        if out := QFileDialog.getExistingDirectory(self, "Choose a folder for the results", start):
            self.do(jobs.export_results, Path(out))

    def _show_folder(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(self.workbench.jobs.last_export)))
