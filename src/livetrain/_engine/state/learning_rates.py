"""Reading learning rates, and changing one so that a scheduler keeps the change."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from livetrain._control import BadInput
from livetrain._engine.task import Trainable

Group = tuple[str, int]
"""An optimizer's name, and the index of one of its parameter groups."""

# Where schedulers keep the rates that they compute the next one from.
_IN_GROUP = ("initial_lr", "max_lr", "min_lr")
_IN_SCHEDULER = ("base_lrs", "max_lrs", "_last_lr")


def current_rates(task: Trainable) -> tuple[float, ...]:
    """Return the rate of each parameter group, or NaN for one that has none. Any thread."""
    rates = (g.get("lr") for each in task.optimizers.values() for g in each.param_groups)
    return tuple(math.nan if rate is None else float(rate) for rate in rates)


def check_rate(rate: float) -> float:
    try:
        if math.isfinite(rate) and rate >= 0:
            return float(rate)
    except TypeError:
        pass
    raise BadInput(f"A learning rate is a finite number of at least 0, not {rate!r}.")


def choose_groups(
    task: Trainable, optimizer: Optimizer | str | int | None, group: int | None
) -> list[Group]:
    """Return the parameter groups that the arguments of ``set_learning_rate`` mean."""
    chosen = {
        name: each
        for position, (name, each) in enumerate(task.optimizers.items())
        if optimizer is None or optimizer in (each, name, position)
    }
    if not chosen:
        raise BadInput(f"The task has no optimizer {optimizer!r}; it has {list(task.optimizers)}.")
    rates = {
        (name, index): float(entry["lr"])
        for name, each in chosen.items()
        for index, entry in enumerate(each.param_groups)
        if group is None or group == index
    }
    if not rates:
        most = max(len(each.param_groups) for each in chosen.values())
        raise BadInput(f"There is no parameter group {group!r}; use 0 to {most - 1}.")
    if len(set(rates.values())) > 1:
        choices = "; ".join(f"optimizer={n!r}, group={i} at {r:g}" for (n, i), r in rates.items())
        raise BadInput(f"The learning rates differ, so say which one to set: {choices}.")
    return list(rates)


def set_rate(task: Trainable, groups: Iterable[Group], rate: float) -> None:
    """Set the rate, and scale the rest of each schedule in ``task.state`` along with it."""
    for name, index in groups:
        optimizer = task.optimizers[name]
        entry = optimizer.param_groups[index]
        old = float(entry["lr"])
        if isinstance(entry["lr"], Tensor):
            entry["lr"].fill_(rate)
        else:
            entry["lr"] = rate
        if not old or not rate:  # a schedule cannot be scaled from zero, nor back from it
            continue
        for key in entry.keys() & _IN_GROUP:
            entry[key] = entry[key] * (rate / old)
        for scheduler in _schedulers(task.state.values(), optimizer):
            for key in vars(scheduler).keys() & _IN_SCHEDULER:
                values = list(getattr(scheduler, key))  # chained schedulers share their lists
                values[index] = values[index] * (rate / old)
                setattr(scheduler, key, values)


def _schedulers(things: Iterable[Any], optimizer: Optimizer) -> Iterator[Any]:
    for thing in things:
        if getattr(thing, "optimizer", None) is optimizer:
            yield thing
            yield from _schedulers(getattr(thing, "_schedulers", ()), optimizer)
