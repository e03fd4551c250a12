"""Measuring accuracy: the button for the squares, and what they say."""

from collections.abc import Callable

from qtpy.QtGui import QKeySequence
from qtpy.QtWidgets import QMenu, QShortcut

from livetrain._project import Workbench, accuracy_of, tools_for
from livetrain.plugin._widgets.controls import FixedText, column, menu_button, row
from livetrain.plugin._widgets.part import Part


class AccuracyPart(Part):
    def __init__(self, bench: Workbench, call: Callable[..., None]) -> None:
        super().__init__(bench, call)
        self._main = self.command("", "You can also press F7", self._press)
        self._main.setStyleSheet("font-weight: bold")
        QShortcut(QKeySequence("F7"), self).activated.connect(self._main.click)
        menu = QMenu(self)
        menu.addAction("Show the square again", lambda: self.do(self.project.squares.go_on))
        self._learn = menu.addAction(
            "Learn from the squares…", lambda: self.do(self.project.squares.ask_to_learn)
        )
        self.text = FixedText(lines=12)
        column(self, row(self._main, menu_button("", "More to do with squares", menu)), self.text)

    def draw(self) -> None:
        project, squares = self.project, self.project.squares
        self._main.setText("The square is right" if squares.on_screen else "Show a square")
        can_measure = project.is_trained and bool(tools_for(self.workbench.settings))
        self._main.setEnabled(can_measure and not squares.is_on_its_way)
        self._learn.setEnabled(bool(squares.held_out))
        if self.isVisible():
            self.text.set_text(" ".join(accuracy_of(self.workbench)))

    def _press(self) -> None:
        squares = self.project.squares
        squares.confirm() if squares.on_screen else squares.go_on()
