"""Noticing that the user has painted."""

from collections.abc import Sequence

from livetrain._control import BadInput
from livetrain.plugin._launch import Launch
from livetrain.plugin._layers import Pair
from livetrain.plugin._session import Session


class PaintWatcher:
    """Hands layer pairs to the session after each change. GUI thread only.

    napari paints in place, and no one event covers painting, undo, redo and new data.
    So an event only marks the layers, and the session finds out what has changed.
    """

    def __init__(self, session: Session, launch: Launch, pairs: Sequence[Pair]) -> None:
        self.problem: BadInput | None = None
        self._session = session
        self._launch = launch
        self._pairs = pairs
        self._is_marked = True  # there may be strokes from while the run was getting ready
        self._emitters = [layer.events.data for pair in pairs for layer in pair.source.layers]
        for events in (pair.labels.events for pair in pairs if pair.labels is not None):
            self._emitters += events.paint, events.set_data, events.data, events.labels_update
        for emitter in self._emitters:
            emitter.connect(self._mark)

    def poll(self) -> None:
        """Hand over any changes, unless the session is still busy with the last."""
        if self._session.wants_strokes:
            self.flush()

    def flush(self) -> None:
        if self._is_marked:
            self._is_marked = False
            try:
                self._session.painted(self._launch, [pair.now() for pair in self._pairs])
                self.problem = None
            except BadInput as problem:
                self.problem = problem

    def close(self) -> None:
        self.flush()
        for emitter in self._emitters:
            emitter.disconnect(self._mark)

    def _mark(self, event: object = None) -> None:
        self._is_marked = True
