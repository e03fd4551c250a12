"""Finding the schedulers of an optimizer, which does not know them."""

import gc
import inspect
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from livetrain._runs.storage import CannotBeStored, encode

FOUND_SCHEDULER = "<scheduler "


def all_schedulers() -> list[Any]:
    """Search the heap: each of them refers to its class."""
    classes: list[type] = [LRScheduler]
    for each in classes:
        classes.extend(each.__subclasses__())
    return [each for each in gc.get_referrers(*classes) if type(each) in classes]


def schedulers_among(things: Iterable[Any], optimizer: Optimizer) -> list[Any]:
    """Return those that schedule this optimizer, each followed by its parts."""

    def among(things: Iterable[Any]) -> Iterator[Any]:
        for thing in things:
            # By its groups, because a scheduler may hold a wrapper of the optimizer.
            groups = getattr(getattr(thing, "optimizer", None), "param_groups", None)
            if groups is optimizer.param_groups:
                yield thing
                yield from among(getattr(thing, "_schedulers", ()))

    return list({id(each): each for each in among(things)}.values())


def may_have_scheduler(step: Any, optimizers: Mapping[str, Optimizer]) -> bool:
    """A quick test: all leave a key in their optimizer, but for `ReduceLROnPlateau`."""
    used = list(getattr(getattr(step, "__self__", None), "__dict__", {}).values())
    with suppress(TypeError, ValueError):  # no function, or a variable that is assigned only later
        names = inspect.getclosurevars(step)
        used += [*names.globals.values(), *names.nonlocals.values()]
    has_key = any("initial_lr" in each.param_groups[0] for each in optimizers.values())
    return has_key or any(isinstance(each, ReduceLROnPlateau) for each in used)


def unlisted_schedulers(
    optimizers: Mapping[str, Optimizer], state: Mapping[str, Any]
) -> dict[str, LRScheduler]:
    """Search for the optimizers' schedulers that are not in ``state``, and name them. It is slow.

    Without its state a resumed run would start its schedule again, and say nothing.
    """
    every, found = all_schedulers(), {}
    for name, optimizer in optimizers.items():
        own = [each for each in schedulers_among(every, optimizer) if _can_be_stored(each)]
        parts = (part for each in own for part in getattr(each, "_schedulers", ()))
        known = schedulers_among([*state.values(), *parts], optimizer)
        others = sorted((x for x in own if x not in known), key=lambda x: repr(x.state_dict()))
        for number, each in enumerate(others):
            kind = type(each).__name__
            alike = sum(type(other) is type(each) for other in others[:number])
            found[f"{FOUND_SCHEDULER}{kind} {alike} of {name}>"] = each
    return found


def _can_be_stored(scheduler: LRScheduler) -> bool:
    """A `LambdaLR` has all attributes of its callable in its state."""
    with suppress(CannotBeStored):
        encode(scheduler.state_dict())
        return True
    return False
