"""Telling from a run folder whether its process is alive."""

import math
import threading
from dataclasses import replace
from pathlib import Path
from time import monotonic, sleep
from typing import NamedTuple

from livetrain._control import Outcome, State, Status, report_progress
from livetrain._runs.remote.heartbeat import Heartbeat, read_heartbeat
from livetrain._runs.remote.lock import probe_lock

SILENCE = 20.0
"""Seconds with no heartbeat after which a process on another machine counts as dead."""
_POLL_SECONDS = 0.05

# The last beat of each run that was found dead, so that this process waits out its silence once.
_silent: dict[Path, Heartbeat] = {}


class Liveness(NamedTuple):
    """Whether a process trains a run folder, and its latest heartbeat.

    Attributes
    ----------
    beat : Heartbeat or None
        None if the folder has none that can be read, as before a worker's first.
    is_sure : bool
        False while the process is only assumed to be alive, until it beats or stays silent.
    """

    alive: bool
    beat: Heartbeat | None = None
    is_sure: bool = True

    @property
    def listener(self) -> Heartbeat | None:
        """The beat, if it is that of a process that takes commands now."""
        is_current = self.alive and self.beat and self.beat.status.state is not State.FINISHED
        return self.beat if is_current else None

    @property
    def status(self) -> Status | None:
        if not self.beat:
            return None
        status = self.beat.status
        if status.state is State.FINISHED:  # if it is alive, the next process is getting ready
            return replace(status, state=State.IDLE, outcome=None) if self.alive else status
        return status if self.alive else replace(status, state=State.FINISHED, outcome=Outcome.DEAD)


class LivenessMonitor:
    """Watches one run folder, and writes nothing. Any thread.

    On the worker's own machine, its lock tells at once. Elsewhere a lock may be unseen or may
    outlive its machine, so there only a heartbeat that changes counts, by this process's clock.
    """

    def __init__(self, run: Path) -> None:
        self._run = run
        self._last = Liveness(alive=False)
        self._looked_at = self._heard_at = self._alive_at = -math.inf
        self._trusts_lock = True
        self._lock = threading.Lock()

    def look(self) -> Liveness:
        """Blocks on the disk."""
        with self._lock:
            # Before and after, because a process may start or end while its beat is read.
            now, before = monotonic(), probe_lock(self._run)
            beat, lock = self._latest(read_heartbeat(self._run), now), probe_lock(self._run)
            is_own_lock = beat and lock.identity and beat.lock == lock.identity
            if (
                not beat
                or beat.status.state is State.FINISHED
                or (is_own_lock and self._trusts_lock)
            ):
                self._last = Liveness(before.is_held or lock.is_held, beat)
            else:
                alive = now - self._heard_at < SILENCE
                self._last = Liveness(alive, beat, not alive or now - self._alive_at < SILENCE)
                if not alive:
                    _silent[self._run.absolute()] = beat
            self._looked_at = now
            return self._last

    def _latest(self, beat: Heartbeat | None, now: float) -> Heartbeat | None:
        """A network disk may show an earlier beat again, or none."""
        last = self._last.beat
        is_same_writer = beat and last and beat.writer == last.writer
        if not beat or (last and is_same_writer and beat.count <= last.count):
            return last
        if is_same_writer and not self._last.alive:
            self._trusts_lock = False  # two machines have the same name
        self._heard_at, self._alive_at = now, self._looked_at
        return beat


def live_writer(run: Path, lock: str) -> Heartbeat | None:
    """Return the beat of a live writer that the lock, which the caller holds, has not kept out.

    It blocks until the heartbeat changes, or has been silent for long enough.
    """
    first = read_heartbeat(run)
    if not first or first.status.state is State.FINISHED or (lock and first.lock == lock):
        return None
    known, began = _silent.get(run.absolute()), monotonic()
    if known and (known.writer, known.count) == (first.writer, first.count):
        return None
    while (waited := monotonic() - began) < SILENCE:
        report_progress("Making sure that no other machine trains the run", waited / SILENCE)
        sleep(_POLL_SECONDS)
        beat = read_heartbeat(run)
        if beat and (beat.writer != first.writer or beat.count > first.count):
            return None if beat.status.state is State.FINISHED else beat
    _silent[run.absolute()] = first
    return None
