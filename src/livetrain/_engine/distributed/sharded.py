"""The ranks of a model of ``fully_shard``. Each keeps and saves only its own part."""

import shutil
import uuid
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from time import monotonic, sleep
from typing import Any

from livetrain._control import Boundary, Finding, SerialExecutor
from livetrain._engine.checkpoints.checkpoint import Checkpoint
from livetrain._engine.checkpoints.store import Entry
from livetrain._engine.checkpoints.writer import save_failed
from livetrain._engine.distributed.strategy import DistributedStrategy
from livetrain._engine.sharding import reshard
from livetrain._engine.strategy import Copy, Replay
from livetrain._runs.storage import (
    STATE,
    WAITING,
    WEIGHTS,
    Others,
    RankFiles,
    SavedCheckpoint,
    Score,
)

_PATIENCE, _SLOWER = 30.0, 20  # for another rank's files: seconds, and times rank 0's own saving
_POLL_SECONDS = 0.02


class ShardedStrategy(DistributedStrategy):
    """Rank 0's writer makes a checkpoint of its own part, and of the files that the others leave.

    No weights pass between the ranks: each reads what it needs from the run folder.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._folder: Path | None = None
        self._saver = SerialExecutor("livetrain-shards", drops_at_exit=False)
        self._files, self._has_lost_a_rank = RankFiles(self._rank), False
        self._state.saves_alone, self._state.store.rank = False, self._rank

    def open_run(self, open_folder: Callable[[], bool]) -> bool:
        super().open_run(open_folder)
        self._folder = self._channel.broadcast("the run folder", self._state.writer.path, 0)
        self._state.snapshots.run_dir = self._folder
        self._state.snapshots.publish()
        return self._is_saved

    def begin(self) -> None:
        super().begin()
        self._shares_weights = False

    def end_step(
        self, values: Mapping[str, float], due: Copy | None
    ) -> tuple[dict[str, float], Copy | None]:
        """A snapshot that is in no checkpoint could never be put together."""
        means, due = super().end_step(values, due)
        return means, due if due == "checkpoint" else None

    def save_checkpoint(self, score: Score | None) -> None:
        state = self._state
        name = self._channel.exchange("a checkpoint", f"{monotonic():020.6f}-{uuid.uuid4().hex}")[0]
        others = None
        if self._folder:
            others = Others(self._channel.size, self._folder / WAITING / name, self._wait)
        self._saver.drain()  # so that a slow disk holds only one more in memory
        state.save_checkpoint(score, self._gather, None if self._rank else others)
        if others and self._rank and state.last_good:
            self._saver.post(partial(self._write, state.last_good, others.folder))

    def cross(self, boundary: Boundary) -> bool:
        if boundary == "epoch" or not self._all_quiet:
            reshard(self._state.task.model)
        return super().cross(boundary)

    def report(self, error: BaseException, replay: Replay | None) -> Finding:
        """A step cannot run again without the others' weights."""
        finding = super().report(error, None)
        self._has_lost_a_rank = finding.code == "rank-lost"
        return finding

    def close(self, *, started: bool) -> None:
        self._saver.drain()
        super().close(started=started)
        if self._folder and not self._rank:
            shutil.rmtree(self._folder / WAITING, ignore_errors=True)

    def _before_pause(self) -> None:
        super()._before_pause()
        state = self._state
        is_saved = bool(state.last_good and state.last_good.step == state.snapshots.latest.step)
        # After a rewind on rank 0 the others are still elsewhere.
        is_needless = is_saved or state.store.rewinds != self._rewinds
        if not any(self._channel.exchange("a pause's checkpoint", is_needless)):
            self.save_checkpoint(None)

    def _gather(self, own: Mapping[str, Any]) -> list[Any]:
        return self._gather_warnings(None)

    def _sent(self, checkpoint: Checkpoint | None) -> SavedCheckpoint | None:
        return self._state.writer.saved_latest() if checkpoint else None

    def _received(self, saved: Any) -> Checkpoint:
        own = Entry(
            saved.epoch, saved.step, saved.kind, None, None, saved, self._state.store.share
        ).load()
        return (
            own if self._rank < saved.index().ranks else own.for_rank(self._rank, self._state.task)
        )

    def _share_edit(self, editor: int) -> None:
        """Each rank's edit stays in its own part."""

    def _update_checkpoint(self) -> None:
        self._state.snapshots.publish_if_stale()
        self.save_checkpoint(None)

    def _write(self, checkpoint: Checkpoint, folder: Path) -> None:
        try:
            trees = {WEIGHTS: checkpoint.entries, STATE: checkpoint.rest}
            self._files.write(folder, checkpoint.kind, trees, checkpoint.untrained_ids())
        except Exception as error:
            self._log.report(save_failed(folder.parent.parent, error))

    def _wait(self, is_there: Callable[[], bool]) -> None:
        end = monotonic() + _PATIENCE + _SLOWER * self._state.writer.cost
        while not (is_there() or self._has_lost_a_rank or monotonic() > end):
            sleep(_POLL_SECONDS)
