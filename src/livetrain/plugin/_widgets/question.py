"""A question with a button for each answer. The user may go on working without answering."""

from functools import partial

from qtpy.QtWidgets import QWidget

from livetrain._project import Question
from livetrain.plugin._widgets.controls import button, column, row, text_label
from livetrain.plugin._widgets.part import Part


class QuestionBar(QWidget):
    def __init__(self, part: Part) -> None:
        super().__init__()
        self._do, self._text = part.do, text_label()
        self._text.setStyleSheet("color: #D9822B")
        self._question: Question | None = None
        self._buttons = [button("", "Your answer", partial(self._answer, n)) for n in range(2)]
        column(self, self._text, row(*self._buttons, stretched=2))

    def draw(self, question: Question | None) -> None:
        self._question = question
        self.setVisible(question is not None)
        if question:
            self._text.setText(question.text)
            for widget, text in zip(self._buttons, question.answers, strict=True):
                widget.setText(text)

    def _answer(self, number: int) -> None:
        if self._question:
            self._do(list(self._question.answers.values())[number])
