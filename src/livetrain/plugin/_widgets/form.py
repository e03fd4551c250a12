"""The dock's parts, in the order of the work."""

from collections.abc import Callable

from qtpy.QtWidgets import QFrame, QWidget

from livetrain._project import Workbench, problems_of, question_of, status_of
from livetrain.plugin._widgets.classes import ClassesPart
from livetrain.plugin._widgets.controls import SPACING, Shrinking, column, text_label
from livetrain.plugin._widgets.images import ImagesPart
from livetrain.plugin._widgets.part import Part
from livetrain.plugin._widgets.question import QuestionBar
from livetrain.plugin._widgets.results import ResultsPart
from livetrain.plugin._widgets.settings import SettingsDialog
from livetrain.plugin._widgets.training import TrainingPart

_MESSAGE_LINES = 3  # they always have that much room, so that the buttons do not move


class Form(Part):
    """It never scrolls as a whole: the list, the curve and the messages give way instead."""

    def __init__(self, bench: Workbench, call: Callable[..., None]) -> None:
        super().__init__(bench, call)
        self.settings = SettingsDialog(bench, call, self)
        self.images, self.classes = ImagesPart(bench, call), ClassesPart(bench, call)
        self.training = TrainingPart(bench, call, self.settings)
        self.results = ResultsPart(bench, call, self.settings)
        self._status, self._problems = text_label(), text_label()
        self._problems.setStyleSheet("color: #E5484D")
        self.question = QuestionBar(self)
        column(messages := QWidget(), self._problems, self._status).addStretch()
        least = _MESSAGE_LINES * self._status.fontMetrics().lineSpacing() + 2 * SPACING
        self._layout = layout = column(self)
        layout.setContentsMargins(6, 2, 6, 2)
        for part in (self.images, self.classes, self.training, self.results):
            layout.addWidget(part, stretch=2 * (part is self.training))
            layout.addWidget(_rule())
        layout.addWidget(self.question)
        layout.addWidget(area := Shrinking(messages, least))
        area.setMinimumHeight(least)

    def draw(self) -> None:
        bench = self.workbench
        for part in (self.settings, self.images, self.classes, self.training, self.results):
            part.draw()
        if self._layout.stretch(0) != (stretch := 3 * bool(bench.project.folder)):
            self._layout.setStretch(0, stretch)
        self.question.draw(question_of(bench))
        self._status.setText(status_of(bench))
        self._problems.setText(problems := "\n".join(problems_of(bench)))
        self._problems.setVisible(bool(problems))


def _rule() -> QFrame:
    line = QFrame()
    line.setFixedHeight(1)
    line.setStyleSheet("background: rgba(128, 128, 128, 90)")
    return line
