"""Previews of a run, whether or not a worker in this process trains it."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import lru_cache
from typing import Any

from livetrain._control import AnySnapshot, Preview, SerialExecutor


class RunPreviews:
    """A ``worker`` has a replica on its own device. With none, ``load`` makes a network."""

    def __init__(self, worker: Any, load: Callable[[AnySnapshot], Any]) -> None:
        self._worker, self._executor = worker, SerialExecutor("livetrain-preview")
        self._load = lru_cache(2)(load)  # the latest weights, and an earlier epoch beside them

    def request(
        self, snapshot: AnySnapshot, x: Any, predict: Callable[[Any, Any], Any]
    ) -> Future[Preview]:
        """Run ``predict(network, x)`` on another thread."""

        def on_a_copy() -> Preview:
            import torch

            network = self._load(snapshot)
            with torch.inference_mode():
                output = predict(network, x)
            return Preview(output=output, snapshot_id=0, epoch=snapshot.epoch, step=snapshot.step)

        if self._worker:
            return self._worker.preview(x, snapshot=snapshot, predict=predict)
        return self._executor.submit(on_a_copy)
