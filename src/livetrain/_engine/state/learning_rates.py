"""Reading learning rates, and choosing which to change."""

import math

from torch.optim import Optimizer

from livetrain._control import BadInput
from livetrain._engine.task import Trainable

Group = tuple[str, int]
"""An optimizer's name, and the index of one of its parameter groups."""


def current_rates(task: Trainable) -> tuple[float, ...]:
    """Return the rate of each parameter group, or NaN for one that has none. Any thread."""
    rates = (g.get("lr") for each in task.optimizers.values() for g in each.param_groups)
    return tuple(math.nan if rate is None else float(rate) for rate in rates)


def rates_by_group(task: Trainable) -> dict[Group, float]:
    """Return the rates of the groups that have one."""
    rates = zip(_groups(task), current_rates(task), strict=True)
    return {group: rate for group, rate in rates if not math.isnan(rate)}


def check_rate(rate: float) -> float:
    try:
        if math.isfinite(rate) and rate >= 0:
            return float(rate)
    except (OverflowError, TypeError):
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
    if not task.optimizers:
        raise BadInput("This run has no optimizer, so it has no learning rate to set.")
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


def group_at(task: Trainable, index: int) -> Group:
    """Return the group that has this place among the `current_rates`."""
    groups = _groups(task)
    if not isinstance(index, int) or index not in range(len(groups)):
        raise BadInput(f"There is no parameter group {index!r}; use 0 to {len(groups) - 1}.")
    return groups[index]


def _groups(task: Trainable) -> list[Group]:
    return [(name, n) for name, x in task.optimizers.items() for n in range(len(x.param_groups))]
