"""Passing a run's events from its dispatcher thread to the GUI thread."""

from collections import deque
from typing import Any

from livetrain._control import EpochResult, Events, Finding, Signal, Status

Event = Status | EpochResult | Finding


class EventQueue:
    """Collects a run's events until the GUI thread reads them.

    A Qt signal would not do: emitting it raises in the run's thread once the widget is deleted.
    """

    def __init__(self) -> None:
        self._events: Events | None = None
        self._queue: deque[Event] = deque()

    def listen_to(self, events: Events | None) -> None:
        """Drop the last run's unread events, and collect these events from now on."""
        for signal in _signals(self._events):
            signal.disconnect(self._queue.append)
        self._events, self._queue = events, deque()
        for signal in _signals(events):
            signal.connect(self._queue.append)

    def close(self) -> None:
        self.listen_to(None)

    def put(self, event: Event) -> None:
        self._queue.append(event)

    def take(self) -> list[Event]:
        return [self._queue.popleft() for _ in range(len(self._queue))]


def _signals(events: Events | None) -> list[Signal[Any]]:
    return [events.status_changed, events.epoch_finished, events.finding_reported] if events else []
