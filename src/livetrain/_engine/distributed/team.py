"""Keeping the ranks in step: each boundary is a meeting, at which all decide as one."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import torch.distributed as dist

from livetrain._control import BadInput, Boundary, Finding, Severity
from livetrain._engine import rates
from livetrain._engine.distributed.alarm import Alarm, rank_lost
from livetrain._engine.distributed.link import Link, PeerFault, PeerLost
from livetrain._engine.distributed.offline import replay_offline
from livetrain._engine.distributed.parking import park_together
from livetrain._engine.distributed.shards import Shard
from livetrain._engine.solo import Replay, Solo
from livetrain._engine.unwrapping import wrappers_in
from livetrain._runs import Score, as_stored

T = TypeVar("T")


class Team(Solo):
    """One rank's side of a distributed run. Making one blocks until all ranks do."""

    def __init__(self, group: "dist.ProcessGroup", *parts: Any) -> None:
        super().__init__(*parts)
        self._link = link = Link(group)
        self.rank, self.size = link.rank, link.size
        self._alarm = Alarm(link)
        self._shard = Shard(self._task, link, self._log)
        self._rates: list[tuple[str, int, float]] = []  # set here, and not yet on the others
        self._all_quiet = False
        self._told = 0  # how many of this rank's findings rank 0 has
        self._verdict: Finding | None = None

    def on_first(self, function: Callable[[], T]) -> T:
        result = error = None
        if self.rank == 0:
            try:
                result = function()
            except Exception as raised:
                error = raised
        try:
            result, error = self._link.broadcast("the making of the worker", (result, error), 0)
        except PeerLost as lost:
            raise BadInput(str(rank_lost(lost))) from None
        if error:
            raise error
        return result

    def begin(self) -> None:
        self._alarm.arm()
        self._keeper.begin()
        self._told = len(self._log.findings)
        try:
            self._link.meet("the start")
        except PeerLost:
            if not self._link.store.check(["declined"]):
                raise
            self._link.close()
            self._barrier.stop()
            return
        self.mark_good(None)
        if self.rank == 0 and not self._barrier.status.step and not wrappers_in(self._task.model):
            self._keeper.is_edited = True  # so all start from its weights, as under DDP

    def batches(self, epoch: int) -> Iterable[Any]:
        return self._shard.batches(epoch)

    def average(self, values: Mapping[str, float], boundary: Boundary) -> dict[str, float]:
        topic = "the end of a step" if boundary == "step" else "the end of an epoch"
        given, quiet = zip(*self._link.meet(topic, (values, self._barrier.is_quiet)), strict=True)
        self._all_quiet = all(quiet)
        columns = {n: [row[n] for row in given if n in row] for each in given for n in each}
        return {name: sum(column) / len(column) for name, column in columns.items()}

    def mark_good(self, score: Score | None) -> None:
        self._keeper.mark_good(score, self._gather)

    def set_rate(self, groups: list[rates.Group], rate: float) -> None:
        super().set_rate(groups, rate)
        names = {optimizer: name for name, optimizer in self._task.optimizers.items()}
        self._rates += [(names[optimizer], index, rate) for optimizer, index in groups]

    def cross(self, boundary: Boundary) -> bool:
        if boundary == "step" and self._all_quiet:
            return True
        if not self._link.is_open:
            return False
        self._run_jobs()

        def get_ready() -> None:
            self._guard.leave_alone()
            self._keeper.publish_if_stale()

        verdict = park_together(self._link, self._barrier, boundary, get_ready)
        if verdict.has_parked:
            self._keeper.check_untouched()
        self._share_changes()
        return not verdict.stops

    def end(self) -> None:
        if self._link.is_open:
            self._link.meet("the end of training")

    def report(self, error: BaseException, replay: Replay | None) -> Finding:
        alarm = self._alarm
        if self._verdict or not self._link.is_open:  # the others have been told of the end
            return super().report(error, None)
        if isinstance(error, PeerFault):
            pass
        elif alarm.is_collateral(error):
            alarm.sound(rank_lost(error))
        else:
            offline = replay and partial(replay_offline, replay, self._task.model)
            alarm.sound(self._guard.explain(error, offline))
        self._verdict, *_ = map(self._log.report, alarm.findings())
        return self._verdict

    def leave(self, *, started: bool) -> None:
        self._alarm.disarm()
        with suppress(PeerLost, PeerFault, BadInput, dist.DistError):
            if not started:
                self._link.store.set("declined", "")
            elif self._link.is_open:
                # torchrun kills the job once a rank exits with an error: let rank 0 save first.
                self._link.meet("the farewell")
        self._link.close()

    def _gather(self, own: Mapping[str, Any]) -> list[Any]:
        """Bring to rank 0 what it is to save of the others: their state, and their warnings."""
        findings = self._log.findings
        news = [each for each in findings[self._told :] if each.severity is Severity.WARNING]
        self._told = len(findings)
        state = as_stored(own) if self.is_saved and self.rank else None
        others = self._link.gather("a checkpoint", (state, news))[1:]
        for rank, (_, warnings) in enumerate(others, 1):
            for finding in warnings:
                self._log.report(replace(finding, message=f"On rank {rank}: {finding.message}"))
        return [state for state, _ in others if state]

    def _share_changes(self) -> None:
        """Give all ranks the learning rates and the weights that one has changed."""
        keeper, task = self._keeper, self._task
        changes = self._link.meet("the end of a pause", (self._rates, keeper.is_edited))
        self._rates = []
        new_rates = [each for theirs, _ in changes for each in theirs]
        editors = [rank for rank, (_, is_edited) in enumerate(changes) if is_edited]
        for name, index, rate in new_rates:
            rates.set_rate(task, [(task.optimizers[name], index)], rate)
            self._guard.note(f"the learning rate was set to {rate:g}")
        if editors:
            own = as_stored(keeper.latest._weights) if self.rank == editors[0] else None
            weights = self._link.broadcast("an edit", own, editors[0])
            if own is None:
                keeper.adopt(weights, f"rank {editors[0]}")
            keeper.is_edited = False
        if new_rates or editors:
            keeper.amend_last_good(self._gather)
