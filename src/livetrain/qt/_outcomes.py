"""How the panel's commands and its work on the disk have ended."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QLabel

_POLL_MS = 50


class Outcomes(QLabel):
    """Shows the latest error. It polls, so that no other thread has to touch a widget."""

    def __init__(self) -> None:
        super().__init__(wordWrap=True, minimumWidth=1)
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setStyleSheet("color: #E5484D")
        self._pending: dict[Future[Any], Callable[[Any], None] | None] = {}
        self._timer = QTimer(self, interval=_POLL_MS)
        self._timer.timeout.connect(self._poll)

    def wait_for(self, future: Future[Any], use: Callable[[Any], None] | None = None) -> None:
        """Return at once. Later, on the GUI thread, show its error or pass on its result."""
        self._pending[future] = use
        if not self._timer.isActive():
            self._timer.start()

    def show_error(self, error: BaseException) -> None:
        self.setText(str(error))
        self.show()

    def _poll(self) -> None:
        for future in [future for future in self._pending if future.done()]:
            use = self._pending.pop(future)
            if not future.cancelled() and (error := future.exception()):
                self.show_error(error)
            elif use and not future.cancelled():
                use(future.result())
        if not self._pending:
            self._timer.stop()
