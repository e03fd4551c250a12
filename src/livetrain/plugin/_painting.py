"""Noticing that the user has painted."""

import time

from napari.layers import Image, Labels

from livetrain.plugin._launches import Launch
from livetrain.plugin._planes import Planes
from livetrain.plugin._session import Session

_INTERVAL = 0.3


class PaintWatcher:
    """Hands a layer pair to the session soon after each change. GUI thread only.

    napari paints in place, and no one event covers painting, undo, redo and new data.
    So an event only marks the layers, and the session finds out what has changed.
    """

    def __init__(self, session: Session, launch: Launch, image: Image, labels: Labels) -> None:
        self._session = session
        self._launch = launch
        self._layers = image, labels
        self._is_marked = True  # there may be strokes from while the run was getting ready
        self._last = 0.0
        events = labels.events
        self._emitters = events.paint, events.set_data, events.data, events.labels_update
        for emitter in self._emitters:
            emitter.connect(self._mark)

    def poll(self) -> bool:
        """Hand over any changes, at a modest rate; return whether there were some."""
        is_due = time.monotonic() - self._last > _INTERVAL and not self._session.is_reading
        return is_due and self.flush()

    def flush(self) -> bool:
        was_marked, self._is_marked = self._is_marked, False
        if was_marked:
            self._last = time.monotonic()
            image, labels = map(Planes.of, self._layers)
            self._session.painted(self._launch, (image, labels))
        return was_marked

    def close(self) -> None:
        self.flush()
        for emitter in self._emitters:
            emitter.disconnect(self._mark)

    def _mark(self, event: object = None) -> None:
        self._is_marked = True
