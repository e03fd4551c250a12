"""What the dock says: a status, news that pass, and problems that stay until they are mended."""

import logging
import time
from collections.abc import Iterable

from qtpy.QtWidgets import QVBoxLayout, QWidget

from livetrain._control import LivetrainError
from livetrain.plugin._controls import text_label

_logger = logging.getLogger("livetrain")
_NEWS_SECONDS = 10


class Messages(QWidget):
    """A line in the theme's colour, and one in red."""

    def __init__(self) -> None:
        super().__init__()
        self._status, self._problems = text_label(), text_label()
        self._problems.setStyleSheet("color: #E5484D")
        self._news: dict[str, float] = {}
        self._complaint: Exception | None = None
        self._logged: list[Exception] = []
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self._status)
        layout.addWidget(self._problems)

    def tell(self, news: Exception | str) -> None:
        """Add news, or a complaint that stays until `forget`."""
        if isinstance(news, Exception):
            self._complaint = news
        else:
            self._news[news] = time.monotonic() + _NEWS_SECONDS

    def forget(self) -> None:
        self._news, self._complaint = {}, None

    def update_with(self, status: Iterable[str], problems: Iterable[Exception | None]) -> None:
        """Show these, which hold at this moment, with the news and the complaint."""
        self._news = {text: until for text, until in self._news.items() if time.monotonic() < until}
        self._status.setText(" ".join(filter(None, [*status, *self._news])))
        errors = [error for error in (self._complaint, *problems) if error]
        for error in errors:
            if not isinstance(error, LivetrainError) and error not in self._logged:
                _logger.error("The dock met an error", exc_info=error)
        self._logged = errors
        self._problems.setText("\n".join(dict.fromkeys(map(_text, errors))))
        self._problems.setVisible(bool(errors))


def _text(error: Exception) -> str:
    text = str(error) if isinstance(error, LivetrainError) else f"{type(error).__name__}: {error}"
    return " ".join([*getattr(error, "__notes__", ())[:1], text])
