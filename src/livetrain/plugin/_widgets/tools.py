"""The tools that correct a result, and undo."""

from collections.abc import Callable
from functools import partial

from livetrain._project import TOOLS, Workbench, tools_for
from livetrain.plugin._widgets.controls import button, column, row, toggle
from livetrain.plugin._widgets.part import Part


class ToolsPart(Part):
    """They appear with the first result."""

    def __init__(self, bench: Workbench, call: Callable[..., None]) -> None:
        super().__init__(bench, call)
        self._tools = {x: toggle(x, tip, partial(self._pick_tool, x)) for x, tip in TOOLS.items()}
        tips = {
            "accept": ("Accept image", "This result is right. The network learns from it."),
            "undo": ("Undo", "Take back the last stroke or correction on this image (Ctrl+Z)"),
            "redo": ("Redo", "Bring back what you have undone (Ctrl+Shift+Z)"),
        }
        self._accept, self._undo, self._redo = (
            button(*texts, partial(self._correct, name)) for name, texts in tips.items()
        )
        tip = "Drop this image's corrections and squares. Its strokes stay."
        self._discard = button("Discard", tip, partial(self._correct, "ask_to_discard"))
        self._tool_row = row(*self._tools.values(), stretched=len(TOOLS))
        history = row(self._undo, self._redo, self._accept, self._discard, stretched=4)
        column(self, history, self._tool_row)

    def draw(self) -> None:
        bench, project = self.workbench, self.project
        tools, editor = tools_for(bench.settings), project.images.editor_in_use
        self.setVisible(bool(tools and project.images.source))
        is_checked = bool(editor and editor.is_frame_checked)
        can_correct = bool(editor) and (project.is_trained or is_checked)
        is_teaching = bench.step != "measure"
        self._tool_row.setVisible(can_correct)
        for name, widget in self._tools.items():
            widget.setVisible(name in tools and (is_teaching or name != "Keep"))
            widget.setToolTip(tools.get(name, TOOLS[name]))
            widget.setEnabled(can_correct)
            widget.setChecked(name == bench.brush.tool)
        self._accept.setText("Accept frame" if editor and editor.has_frames else "Accept image")
        self._accept.setEnabled(
            can_correct and bool(not is_checked or (editor and editor.is_amended))
        )
        self._undo.setEnabled(bool(editor and editor.history.past))
        self._redo.setEnabled(bool(editor and editor.history.future))
        image = project.images.current
        has_masks = bool(image and image.label_file) and bench.settings.label_files == "masks"
        self._discard.setEnabled(bool(editor and editor.drawn.kept) and not has_masks)
        for widget in (self._accept, self._discard):
            widget.setVisible(is_teaching)

    def _pick_tool(self, name: str) -> None:
        brush = self.workbench.brush
        self.do(brush.pick_tool, None if brush.tool == name else name)

    def _correct(self, command: str) -> None:
        if editor := self.project.images.editor:
            self.do(getattr(self.project.corrections, command), editor)
