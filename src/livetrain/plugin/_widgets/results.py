"""The dock's last part: correcting the result, and writing it out."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from qtpy.QtCore import Qt, QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QFileDialog, QProgressBar, QWidget

from livetrain._project import TOOLS, Workbench, count_of, tools_for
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
            "undo": ("Undo", "Take back the last stroke or correction on this image (Ctrl+Z)"),
            "redo": ("Redo", "Bring back what you have undone (Ctrl+Shift+Z)"),
        }
        self._accept, self._undo, self._redo = (
            button(*texts, partial(self._correct, name)) for name, texts in tips.items()
        )
        tip = "Drop this image's corrections. Its strokes stay."
        self._discard = self.command("Discard", tip, lambda: self.project.ask_to_discard())
        tools = row(*self._tools.values(), stretched=len(TOOLS))
        self._correcting = QWidget()
        column(self._correcting, tools, row(self._accept, self._undo, self._redo, self._discard))

        tip = "Write tables, outlines and label images for all images"
        self._export = button("Export results…", tip, self._choose_folder)
        self._export.setStyleSheet("font-weight: bold")
        self._show = button("Show", "Open the folder with the results", self._show_folder)
        tip = "Leave out small objects, and choose Fiji or QuPath"
        self._options = button("Options…", tip, partial(settings.show_page, settings.results))
        self._exporting = row(self._export, self._show, self._options)
        self._progress = QProgressBar(maximum=_JOB_STEPS)
        cancel = self.command(
            "Cancel", "Stop. Files that are complete stay.", lambda: self.project.cancel_job()
        )
        self._job = row(self._progress, cancel)
        top = row(heading("4  Results"), self.count, stretched=0)
        top.layout().setStretch(1, 1)
        column(self, top, self._correcting, self._exporting, self._job)

    def draw(self) -> None:
        bench, project, job = self.workbench, self.project, self.project.job
        if self.count.text() != (text := count_of(bench)):
            self.count.setText(text)
            self.count.setToolTip(plain_tip(text))
        self._exporting.setVisible(job is None)
        self._job.setVisible(job is not None)
        self._progress.setValue(round(_JOB_STEPS * job.fraction) if job else 0)
        self._options.setVisible(not bench.settings.makes_images)
        self._show.setVisible(project.last_export is not None)
        self._export.setEnabled(project.has_results)
        tools, editor, image = (
            tools_for(bench.settings),
            project.images.editor,
            project.images.current,
        )
        self._correcting.setVisible(bool(tools))
        is_checked = bool(editor and editor.is_frame_checked)
        can_correct = bool(editor) and (project.is_trained or is_checked)
        for name, widget in self._tools.items():
            widget.setVisible(name in tools)
            widget.setToolTip(tools.get(name, TOOLS[name]))
            widget.setEnabled(can_correct)
            widget.setChecked(name == bench.brush.tool)
        self._accept.setText("Accept frame" if editor and editor.has_frames else "Accept image")
        self._accept.setEnabled(
            can_correct and bool(not is_checked or (editor and editor.is_amended))
        )
        self._undo.setEnabled(bool(editor and editor.history.past))
        self._redo.setEnabled(bool(editor and editor.history.future))
        has_masks = bool(image and image.label_file) and bench.settings.label_files == "masks"
        self._discard.setEnabled(bool(editor and editor.drawn.kept) and not has_masks)

    def _pick_tool(self, name: str) -> None:
        brush = self.workbench.brush
        self.do(brush.pick_tool, None if brush.tool == name else name)

    def _correct(self, command: str) -> None:
        if editor := self.project.images.editor:
            self.do(getattr(self.project.corrections, command), editor)

    def _choose_folder(self) -> None:
        start = str(self.project.last_export or self.project.folder or "")
        if out := QFileDialog.getExistingDirectory(self, "Choose a folder for the results", start):
            self.do(self.project.export_results, Path(out))

    def _show_folder(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(self.project.last_export)))
