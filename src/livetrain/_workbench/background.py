"""Work that runs on another thread, and whose result is used on the workbench's own."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from livetrain._control import SerialExecutor
from livetrain._workbench.messages import Messages

Then = Callable[[Any], object]


class BackgroundTasks:
    """Waits for one future on each topic. An error is shown under that topic."""

    def __init__(self, messages: Messages) -> None:
        # At exit, the queue may hold the last strokes.
        self.executor = SerialExecutor("livetrain-dock", drops_at_exit=False)
        self._messages = messages
        self._pending: dict[str, tuple[Future[Any], Then]] = {}

    def __contains__(self, topic: str) -> bool:
        return topic in self._pending

    def expect(self, topic: str, future: Future[Any], then: Then = lambda result: None) -> None:
        self._pending[topic] = future, then

    def forget(self, topic: str) -> Future[Any] | None:
        return self._pending.pop(topic)[0] if topic in self else None

    def collect(self) -> None:
        """Call ``then`` with each result that is ready."""
        for topic, (future, then) in list(self._pending.items()):
            if future.done() and self.forget(topic):  # an earlier result may have forgotten it
                with self._messages.reporting(topic):
                    then(future.result())
