"""Keeping the ranks in step: at each boundary they exchange messages, and decide as one."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch.distributed as dist

from livetrain._control import BadInput, Boundary, Finding, FindingLog, Severity
from livetrain._engine.checkpoints.checkpoint import Checkpoint
from livetrain._engine.distributed.channel import ControlChannel, PeerFault, PeerLost
from livetrain._engine.distributed.faults import FaultRelay, rank_lost, replay_alone
from livetrain._engine.distributed.pausing import park_together
from livetrain._engine.distributed.shards import DataShard, fingerprint, set_epoch
from livetrain._engine.snapshots.cloning import wrappers_in
from livetrain._engine.state.learning_rates import Group, rates_by_group
from livetrain._engine.state.model_state import ModelState
from livetrain._engine.state.user_access import UserAccess
from livetrain._engine.strategy import Copy, Replay, Strategy
from livetrain._engine.task import Task
from livetrain._runs.storage import Score, as_stored


class _Changes(NamedTuple):
    """What the user has done on one rank at a boundary."""

    is_rewound: bool
    set_rates: list[tuple[list[Group], float]]
    written_rates: dict[Group, float]
    is_edited: bool


class DistributedStrategy(Strategy):
    """The `Strategy` of one rank of a distributed run. Making one blocks until all ranks do."""

    is_alone = False

    def __init__(
        self, group: "dist.ProcessGroup", state: ModelState, access: UserAccess, log: FindingLog
    ) -> None:
        super().__init__(state, access, log)
        self._channel = channel = ControlChannel(group)
        self._rank = channel.rank
        self._is_parking = parking = threading.Event()
        self._relay = FaultRelay(channel, ControlChannel(group), parking.is_set)
        self._shard = DataShard(channel, log)
        if state.cursor:
            state.cursor.ranks = group.size()
        # Those that are set here and not yet on the others, each after so many rewinds.
        self._rates: list[tuple[list[Group], float, int]] = []
        self._is_saved = self._has_ended = self._all_quiet = self._shares_weights = False
        self._findings_sent = self._rewinds = 0

    def open_run(self, open_folder: Callable[[], bool]) -> bool:
        state = self._state
        message: Any = None
        if self._rank == 0:
            try:
                message = open_folder(), self._sent(state.last_good), state.history.part(0), None
            except Exception as raised:
                message = False, None, None, raised
        try:
            received = self._channel.broadcast("the making of the worker", message, 0)
        except PeerLost as lost:
            raise BadInput(str(rank_lost(lost))) from None
        self._is_saved, checkpoint, curves, error = received
        if error:
            raise error
        if checkpoint and self._rank:
            checkpoint = self._received(checkpoint)
            checkpoint.add_groups(state.task)
            checkpoint.check_fits(state.task)
            state.history.replace_from(0, curves)
            state.restore(checkpoint)
        return self._is_saved

    def begin(self) -> None:
        state = self._state
        state.begin()
        self._findings_sent = len(self._log.findings)
        try:
            self._channel.exchange("the start")
        except PeerLost:
            if not self._channel.store.check(["declined"]):
                raise
            self._channel.close()
            state.barrier.stop()
            return
        self._relay.start()
        self.save_checkpoint(None)
        # All start from the weights of rank 0, as they do under DDP.
        is_new = not state.snapshots.latest.step and state.task.is_resumable
        self._shares_weights = self._rank == 0 and is_new and not wrappers_in(state.task.model)

    def begin_pass(self, task: Task, number: int) -> None:
        set_epoch(task.data, number)

    def in_step(self, task: Task, batches: Iterator[Any]) -> Iterator[Any]:
        cursor = self._state.cursor
        assert cursor
        may_end = self._is_saved and bool(getattr(task.data, "num_workers", 0))
        return self._shard.in_step(
            task, batches, self._state.progress.steps, may_end, cursor.put_back
        )

    def end_step(
        self, values: Mapping[str, float], due: Copy | None
    ) -> tuple[dict[str, float], Copy | None]:
        message = values, self._state.barrier.is_quiet, due
        given, quiet, dues = zip(*self._channel.exchange("the end of a step", message), strict=True)
        self._all_quiet = all(quiet)
        return _means(given), dues[0]  # rank 0 pays the most for a copy

    def average(self, scores: Mapping[str, float] | None) -> dict[str, float] | None:
        if not self._channel.is_open:
            return super().average(scores)
        rows = self._channel.exchange("the end of an epoch", scores)
        return None if None in rows else _means(rows)

    def save_checkpoint(self, score: Score | None) -> None:
        self._state.save_checkpoint(score, self._gather)

    def set_rate(self, groups: list[Group], rate: float) -> None:
        super().set_rate(groups, rate)
        self._rates.append((groups, rate, self._state.store.rewinds))

    def cross(self, boundary: Boundary) -> bool:
        if boundary == "step" and self._all_quiet:
            return True
        if not self._channel.is_open:
            return False
        state, rates = self._state, rates_by_group(self._state.task)
        self.access.run_jobs()
        decision = park_together(self._channel, state.barrier, boundary, self._get_ready)
        self._is_parking.clear()
        if decision.has_parked:
            self.access.check_unchanged()
            self.access.run_jobs()  # those that came during the last vote
        self._share_changes(rates)
        return not decision.stops

    def end(self) -> None:
        if self._channel.is_open:
            self._channel.exchange("the end of training")
        self._has_ended = True

    def report(self, error: BaseException, replay: Replay | None) -> Finding:
        relay, guard = self._relay, self._state.guard
        if self._has_ended or not self._channel.is_open:  # the others have been told of the end
            return super().report(error, None)
        if isinstance(error, PeerFault):
            pass
        elif relay.is_from_peer(error):
            relay.announce(rank_lost(error))
        else:
            alone = replay and partial(replay_alone, replay, self._state.task.model)
            relay.announce(guard.explain(error, alone))
        self._has_ended = True
        cause, *_ = map(self._log.report, relay.findings())
        return cause

    def close(self, *, started: bool) -> None:
        with suppress(PeerLost, PeerFault, BadInput, dist.DistError):
            if not started:
                self._channel.store.set("declined", "")
            elif self._channel.is_open:
                # torchrun kills the job once a rank exits with an error: let rank 0 save first.
                self._channel.exchange("the end of the run")
        self._relay.stop()
        self._channel.close()

    def _gather(self, own: Mapping[str, Any]) -> list[Any]:
        """Bring to rank 0 what it is to save of the others: their state, and their warnings."""
        if self._is_saved:  # gradients differ only while they are accumulated with no_sync
            mine = fingerprint(own["gradients"])
            if mine == self._channel.exchange("a checkpoint", mine)[0]:
                own = {key: part for key, part in own.items() if key != "gradients"}
        return self._gather_warnings(as_stored(own) if self._is_saved and self._rank else None)

    def _gather_warnings(self, state: Any) -> list[Any]:
        findings = self._log.findings
        new = [x for x in findings[self._findings_sent :] if x.severity is Severity.WARNING]
        self._findings_sent = len(findings)
        others = self._channel.gather("a checkpoint", (state, new))[1:]
        for rank, (_, warnings) in enumerate(others, 1):
            for finding in warnings:
                self._log.report(replace(finding, message=f"On rank {rank}: {finding.message}"))
        return [state for state, _ in others if state]

    def _share_changes(self, earlier_rates: Mapping[Group, float]) -> None:
        """Give all ranks the rewind, the learning rates and the weights that one has chosen."""
        state, rewinds = self._state, self._state.store.rewinds
        is_rewound, now = rewinds != self._rewinds, rates_by_group(state.task).items()
        own = _Changes(
            is_rewound=is_rewound,
            set_rates=[(groups, rate) for groups, rate, after in self._rates if after == rewinds],
            written_rates={
                x: rate for x, rate in now if is_rewound or rate != earlier_rates.get(x)
            },
            is_edited=self.access.take_edit() or self._shares_weights,
        )
        self._rates, self._shares_weights = [], False
        changes: list[_Changes] = self._channel.exchange("the end of a pause", own)
        if changes[0].is_rewound:
            self._share_rewind()
            changes[1:] = [each._replace(written_rates={}) for each in changes[1:]]
        for groups, rate in (x for each in changes for x in each.set_rates):
            state.rates.set(groups, rate)
            state.guard.note(f"the learning rate was set to {rate:g}")
        for each in changes:
            state.rates.write(each.written_rates)
        if editors := [rank for rank, each in enumerate(changes) if each.is_edited]:
            self._share_edit(editors[0])
        if editors or any(x.set_rates or (x.written_rates and not x.is_rewound) for x in changes):
            self._update_checkpoint()

    def _share_rewind(self) -> None:
        state = self._state
        sent = self._channel.broadcast(
            "a rewind", None if self._rank else self._sent(state.last_good), 0
        )
        if self._rank:
            state.follow_rewind(self._received(sent))
        self._rewinds = state.store.rewinds

    def _share_edit(self, editor: int) -> None:
        own = as_stored(self._state.snapshots.latest.weights) if self._rank == editor else None
        weights = self._channel.broadcast("an edit", own, editor)
        if own is None:
            self.access.load_edit(weights, f"rank {editor}")

    def _get_ready(self) -> None:
        self._before_pause()
        self._is_parking.set()

    def _before_pause(self) -> None:
        self.access.before_pause()

    def _update_checkpoint(self) -> None:
        self._state.update_checkpoint(self._gather)

    def _sent(self, checkpoint: Checkpoint | None) -> object:
        """Return what rank 0 tells the others of its latest checkpoint."""
        return checkpoint

    def _received(self, sent: Any) -> Checkpoint:
        return sent.for_rank(self._rank, self._state.task)


def _means(rows: Sequence[Mapping[str, float]]) -> dict[str, float]:
    columns = {name: [row[name] for row in rows if name in row] for each in rows for name in each}
    return {name: sum(column) / len(column) for name, column in columns.items()}
