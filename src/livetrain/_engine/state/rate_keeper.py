"""Making a learning rate that was set by hand hold, whatever else sets one.

The rest of the schedule is scaled along with the rate. That alone would let a warm-up multiply the
new rate, so the rate is also a limit: whenever the schedule rises above it, it is scaled down.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor
from torch.optim import Optimizer, lr_scheduler

from livetrain._control import Finding, Severity, report_finding
from livetrain._engine.schedulers import all_schedulers, schedulers_among
from livetrain._engine.state.learning_rates import Group, rates_by_group
from livetrain._engine.state.loop_rates import LoopRate
from livetrain._engine.task import Trainable

# Where schedulers keep the rates that they compute the next one from.
_IN_GROUP = ("initial_lr", "max_lr", "min_lr")
_IN_SCHEDULER = ("base_lrs", "max_lrs", "_last_lr")
_IGNORE_THE_LAST_RATE = (
    lr_scheduler.LambdaLR,
    lr_scheduler.OneCycleLR,
    lr_scheduler.CyclicLR,
    lr_scheduler.CosineAnnealingWarmRestarts,
)
# These are in the parameter group, so that every kind of checkpoint has them.
_LIMIT, _IS_UNSCALED, _LOOP = "livetrain_lr_limit", "livetrain_lr_is_unscaled", "livetrain_lr_loop"


class RateKeeper:
    """For the thread that owns the model."""

    def __init__(self, task: Trainable) -> None:
        self._task = task
        self._hooks: list[Any] = []
        self._unlisted: dict[tuple[str, bool], list[Any]] = {}
        self._seen: dict[Group, LoopRate] = {}  # of the groups that have no rate set by hand
        self._by_weight: dict[tuple[type, Tensor], Any] = {}  # the others, by their first weight

    def set(self, groups: Iterable[Group], rate: float) -> None:
        """Set the rate of these parameter groups, for good."""
        self._unlisted.clear()
        for name, index in groups:
            entry, schedulers = self._entry(name, index), self._schedulers(name)
            old, loop = float(entry["lr"]), _loop_of(entry)
            if _LIMIT not in entry or loop.left != old:
                loop = replace(self._seen.pop((name, index), LoopRate(0, 0)), own=old)
            cannot_scale = not old or entry.get(_IS_UNSCALED, False)
            _set(entry, index, schedulers, rate, scales=not cannot_scale)
            ignores = any(isinstance(each, _IGNORE_THE_LAST_RATE) for each in schedulers)
            entry[_LIMIT], entry[_IS_UNSCALED] = rate, cannot_scale and ignores
            factor = rate / loop.own if loop.own else math.inf
            _keep(entry, replace(loop, factor=factor, is_used=False, is_in_doubt=False))
            kind = type(self._task.optimizers[name])
            self._by_weight |= {(kind, weight): entry for weight in entry["params"][:1]}

    def write(self, rates: Mapping[Group, float]) -> None:
        """Put rates into their groups, as the user's own code would."""
        own = rates_by_group(self._task) if rates else {}
        for (name, index), rate in rates.items():
            if own.get((name, index), rate) != rate:
                _set(self._entry(name, index), index, (), rate, scales=False)

    def follow(self, *, is_edit: bool = False) -> None:
        """Scale what has been written since the last call. What an edit has written stands."""
        for name, optimizer in self._task.optimizers.items():
            for index, entry in enumerate(optimizer.param_groups):
                if _LIMIT in entry:
                    self._follow(name, index, is_edit=is_edit)
                    if is_edit and not self._hooks:
                        self._add_hooks()
                elif not is_edit and isinstance(rate := entry.get("lr"), float):
                    self._seen.setdefault((name, index), LoopRate(0, 0)).observe(rate)

    def carry_over(self, optimizer: Optimizer) -> None:
        """Give the rates by hand back to weights whose optimizer is new, or has been loaded.

        Not to one of another kind: a good rate for Adam would bring L-BFGS to a halt.
        """
        for index, entry in enumerate(optimizer.param_groups if self._by_weight else ()):
            keys = [(type(optimizer), weight) for weight in entry["params"]]
            found = (self._by_weight[key] for key in keys if key in self._by_weight)
            if _LIMIT not in entry and (earlier := next(found, None)) and _LIMIT in earlier:
                loop, entry[_LIMIT], entry[_IS_UNSCALED] = _loop_of(earlier), earlier[_LIMIT], False
                rate, loop.own = float(entry["lr"]) * loop.factor, float(entry["lr"])
                schedulers = schedulers_among(all_schedulers(), optimizer)
                _set(entry, index, schedulers, min(entry[_LIMIT], rate), scales=bool(loop.own))
                _keep(entry, loop)
                self._by_weight[keys[0]] = entry

    def close(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()

    def _add_hooks(self) -> None:
        """The user's code may write a rate at any time before the optimizer's step."""
        for name, optimizer in self._task.optimizers.items():
            for each in (optimizer, getattr(optimizer, "optimizer", None)):  # it may be a wrapper
                if each is not None and hasattr(each, "_optimizer_step_pre_hooks"):
                    self._hooks.append(each.register_step_pre_hook(partial(self._on_step, name)))
                    break

    def _on_step(self, name: str, *_: object) -> None:
        for index, entry in enumerate(self._task.optimizers[name].param_groups):
            if _LIMIT in entry:
                self._follow(name, index, is_edit=False)
            if _LIMIT in entry:
                entry[_LOOP] = entry[_LOOP] | {"is_used": True, "age": entry[_LOOP]["age"] + 1}

    def _follow(self, name: str, index: int, *, is_edit: bool) -> None:
        entry = self._entry(name, index)
        loop, rate, limit = _loop_of(entry), float(entry["lr"]), entry[_LIMIT]
        # A loop may come to the very number that was left. It is then another object.
        is_same = is_edit or isinstance(entry["lr"], Tensor) or entry["lr"] is loop.left
        if rate == loop.left and is_same:
            _keep(entry, loop)
            return
        schedulers = self._schedulers(name)
        if any(_has_set(each, index, rate) for each in schedulers):
            if rate > limit or (rate < limit and entry[_IS_UNSCALED]):
                _set(entry, index, schedulers, limit, scales=bool(rate))
                entry[_IS_UNSCALED] &= not (rate and limit)
            loop.own, loop.age = loop.own * rate / loop.left if loop.left else loop.own, 0
        elif is_edit or (schedulers and rate > limit and loop.age > 1 and not loop.period):
            forget_rate_by_hand(entry)  # the user's own code has taken over
            if not is_edit:
                report_finding(_overwritten(limit, rate))
            return
        else:
            _set(entry, index, (), loop.answer(rate, limit), scales=False)
        _keep(entry, loop)

    def _entry(self, name: str, index: int) -> Any:
        return self._task.optimizers[name].param_groups[index]

    def _schedulers(self, name: str) -> list[Any]:
        optimizer = self._task.optimizers[name]
        if listed := schedulers_among(self._task.state.values(), optimizer):
            return listed
        key = name, "initial_lr" in optimizer.param_groups[0]  # which a new scheduler leaves there
        if key not in self._unlisted:
            self._unlisted[key] = schedulers_among(all_schedulers(), optimizer)
        return self._unlisted[key]


def forget_rate_by_hand(entry: Any) -> None:
    for key in (_LIMIT, _IS_UNSCALED, _LOOP):
        entry.pop(key, None)


def _loop_of(entry: Any) -> LoopRate:
    rate = float(entry["lr"])
    return LoopRate(**entry[_LOOP]) if _LOOP in entry else LoopRate(rate, rate)


def _keep(entry: Any, loop: LoopRate) -> None:
    rate = float(entry["lr"])
    if not isinstance(entry["lr"], Tensor):
        entry["lr"] = rate
    entry[_LOOP] = vars(loop) | {"left": rate}


def _overwritten(limit: float, rate: float) -> Finding:
    return Finding(
        code="rate-overwritten",
        severity=Severity.WARNING,
        message=f"The learning rate was set to {limit:g} by hand. The program has since put "
        f"{rate:g} in its place, past its scheduler, and training goes on from that.",
        hint="Set the rate again, if you still want yours.",
    )


def _has_set(scheduler: Any, index: int, rate: float) -> bool:
    last = getattr(scheduler, "_last_lr", ())
    return index < len(last) and float(last[index]) == rate


def _set(entry: Any, index: int, schedulers: Iterable[Any], rate: float, *, scales: bool) -> None:
    old = float(entry["lr"])
    if isinstance(entry["lr"], Tensor):
        entry["lr"].fill_(rate)
    else:
        entry["lr"] = rate
    if not (scales and rate):  # a schedule that is scaled to zero could never come back
        return
    for key in entry.keys() & _IN_GROUP:
        entry[key] = entry[key] * (rate / old)
    for scheduler in schedulers:
        for key in vars(scheduler).keys() & _IN_SCHEDULER:
            values = list(getattr(scheduler, key))  # chained schedulers share their lists
            if index < len(values):  # or the group is newer than the scheduler
                values[index] = values[index] * (rate / old)
                setattr(scheduler, key, values)
