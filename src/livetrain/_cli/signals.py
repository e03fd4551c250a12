"""Ending on SIGTERM as on Ctrl+C, so that no half-written file stays behind."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def exiting_on_sigterm() -> Iterator[None]:
    """Make SIGTERM raise SystemExit, with the status that a shell would report."""

    def leave(number: int, frame: object) -> None:
        if not isinstance(sys.exception(), SystemExit):  # a second one must not end the clean-up
            raise SystemExit(128 + number)

    usual = signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, usual)
