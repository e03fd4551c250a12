"""Previews: ``predict`` on a replica of one snapshot, on a thread of their own."""

import threading
from collections.abc import Hashable
from concurrent.futures import Future
from functools import partial
from typing import Any

import torch
from torch import Tensor

from livetrain._control import Lane, Preview, WrongState
from livetrain._engine.futures import cancel, fulfil
from livetrain._engine.snapshot import Snapshot
from livetrain._engine.streams import Handover
from livetrain._engine.task import Predict
from livetrain._engine.threads import keep_to_thread_limit
from livetrain._engine.trees import copy_arrays, map_leaves, ordinary_copy
from livetrain._integrity import NoGuard


class Previewer:
    """Queues previews and runs them one at a time."""

    def __init__(self, guard: NoGuard) -> None:
        self.lane = Lane("livetrain-preview")
        self._guard = guard
        self._lock = threading.Lock()
        # A cancelled request leaves this table at once, and its snapshot and input with it.
        self._queued: dict[Future[Preview], tuple[Snapshot, Predict, Any, Handover]] = {}
        self._keyed: dict[Hashable, Future[Preview]] = {}
        self._closed = False

    def request(
        self, x: Any, snapshot: Snapshot, predict: Predict, key: Hashable
    ) -> Future[Preview]:
        future: Future[Preview] = Future()
        request = snapshot, predict, copy_arrays(x), Handover(snapshot._weights)
        with self._lock:
            if self._closed:
                raise WrongState(
                    "The worker is closed. Preview before close(), or inside the `with` block."
                )
            older = self._keyed.get(key)
            superseded = older if older and self._queued.pop(older, None) else None
            if key is not None:
                self._keyed[key] = future
            self._queued[future] = request
        self.lane.post(partial(self._run, future, key), if_dropped=future.cancel)
        if superseded:
            cancel(superseded)
        return future

    def close(self) -> None:
        """Cancel the queued previews and take no more. Never blocks."""
        with self._lock:
            self._closed = True
            queued, self._queued = self._queued, {}
        for future in queued:
            cancel(future)

    def _run(self, future: Future[Preview], key: Hashable) -> None:
        with self._lock:
            request = self._queued.pop(future, None)
            if self._keyed.get(key) is future:
                del self._keyed[key]
        if request:
            fulfil(future, partial(self._preview, *request))

    def _preview(self, snapshot: Snapshot, predict: Predict, x: Any, handover: Handover) -> Preview:
        keep_to_thread_limit()
        with handover.on_own_stream():
            replica = snapshot._replica()
            with torch.inference_mode(), self._guard.previewing(replica, snapshot._weights):
                output = predict(replica, x)
            # An inference tensor would raise if it were fed back to training.
            output = map_leaves(lambda t: ordinary_copy(t) if isinstance(t, Tensor) else t, output)
        handover.hand_back(output)
        return Preview(
            output=output, snapshot_id=snapshot.id, epoch=snapshot.epoch, step=snapshot.step
        )
