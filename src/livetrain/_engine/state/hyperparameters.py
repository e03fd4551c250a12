"""Going on from a checkpoint with the hyper-parameters that the program gives now.

A checkpoint also holds what the program gave when it was taken. What it gives differently now was
changed on purpose, and takes the place of the checkpoint's value. All else is as in the checkpoint,
because a schedule or the user may have changed it during the run.
"""

import copy
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer, RMSprop
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from torch.utils.data import DataLoader

from livetrain._control import BadInput
from livetrain._engine.schedulers import schedulers_among
from livetrain._engine.state.rate_keeper import forget_rate_by_hand
from livetrain._engine.stateful import has_state_dict
from livetrain._engine.task import Trainable

Values = dict[tuple[Any, ...], Any]

_RATES = ("lr", "initial_lr", "max_lr", "min_lr")
_KINDS = "the scheduler"
_COUNTS = ("last_epoch", "_step_count")
# The last four say how a step is computed, and the optimizer's state is laid out for them.
_NO_OPTIONS = ("params", "param_names", "foreach", "fused", "capturable", "differentiable")
_NEW_RUN = "or start a new run from the weights of livetrain.load_run(folder).snapshot()."
# For an optimizer that is used again: what its task was given, and how its last worker left that.
_used: "WeakKeyDictionary[Optimizer, tuple[Values, str]]" = WeakKeyDictionary()


class Hyperparameters:
    """Those that a task has before any checkpoint is put into it.

    They are the options of its optimizers and schedulers, and which weights are frozen. A number in
    a buffer or elsewhere in ``Task.state`` may as well be state, so it counts only where
    ``settings`` show the same change. A path begins with the kind of its owner, and its name.

    Attributes
    ----------
    given : dict
        What a checkpoint holds of them.
    """

    def __init__(self, task: Trainable, settings: Mapping[str, Any]) -> None:
        self._task, self._has_settings = task, bool(settings)
        # A recipe chooses its own, and not always the same for a resumed run as for a new one.
        self._is_recipe = isinstance(settings.get("recipe"), dict)
        self._first = next((x for x in task.optimizers.values() if isinstance(x, Optimizer)), None)
        self._values = self._read()
        if self._first and self._first in _used:
            given, left = _used[self._first]
            untouched = self._values.keys() - _differences(left, _as_text(self._values)).keys()
            self._values |= {path: given[path] for path in untouched & given.keys()}
        self.given = {"values": _as_text(self._values), **self.only_settings(settings)}

    @staticmethod
    def only_settings(settings: Mapping[str, Any]) -> dict[str, str]:
        """Return what stands for `given` where a checkpoint of an earlier release has none."""
        return {"settings": _as_text(_values_in(settings))}

    def remember_for_next_worker(self) -> None:
        """Let a later worker of the same optimizer tell this one's changes from the user's."""
        if self._first:
            _used[self._first] = self._values, _as_text(self._read())

    def apply(self, earlier: Mapping[str, str]) -> list[str]:
        """Change in the restored task what differs from an earlier `given`, and describe it."""
        if earlier == self.given or self._is_recipe:
            return []
        settings = _differences(earlier["settings"], self.given["settings"])
        old_settings = _from_text(earlier["settings"])
        news = [
            x for p, x in _from_text(self.given["settings"]).items() if old_settings.get(p) != x
        ]

        def is_meant(kind: str, old: Any, new: Any) -> bool:
            if kind in ("state", "buffer"):
                return (old, new) in settings.values()
            return "values" in earlier or (kind != "frozen" and new in news)

        found = _differences(earlier.get("values") or _as_text(self._read()), self.given["values"])
        changes = {p: x for p, x in found.items() if p[-1] not in _COUNTS and is_meant(p[0], *x)}
        self._check_state_fits(changes)
        self._write(changes)
        for name in self._task.optimizers:
            self._reschedule(name, changes)
        named = {str(p[-1]): x for p, x in (changes | settings).items() if p[0] != "frozen"}
        texts = [f"{name} from {a} to {b}" for name, (a, b) in named.items() if name[:1] != "_"]
        return texts + ["the frozen weights"] * any(path[0] == "frozen" for path in changes)

    def _check_state_fits(self, changes: Values) -> None:
        for (kind, name, *keys), (old, new) in changes.items():
            if kind == "optimizer" and new and not old:
                is_rms = isinstance(self._task.optimizers[name], RMSprop)
                if keys[-1] in ("amsgrad", "centered") or (is_rms and keys[-1] == "momentum"):
                    raise BadInput(
                        f"The run was trained with {keys[-1]}={old}, so its optimizer lacks the "
                        f"state for {keys[-1]}={new}. Set that back, {_NEW_RUN}"
                    )

    def _reschedule(self, name: str, changes: Values) -> None:
        """Give an optimizer the rates that its new schedule has at this point of the run."""
        optimizer, state = self._task.optimizers[name], self._task.state
        rates = [p for p in self._values if p[:2] == ("optimizer", name) and p[-1] in _RATES]
        old, new = (x.split(" and ") for x in changes.get(("kinds", name, _KINDS), ("", "")))
        if has_other_kinds := set(old).isdisjoint(new):
            self._write(rates)  # or it would go on where the old schedule has ended, as at 0
        for path in rates if has_other_kinds else changes.keys() & rates:
            forget_rate_by_hand(entry := optimizer.param_groups[path[2]])
            if "initial_lr" in entry and (*path[:3], "initial_lr") not in rates:
                entry["initial_lr"] = float(entry["lr"])  # for a scheduler that is made later
        steps = {
            key: _steps_of(thing)
            for key, thing in state.items()
            if schedulers_among([thing], optimizer)
            and isinstance(thing, LRScheduler)
            and not isinstance(thing, ReduceLROnPlateau)
            and _steps_of(thing) >= 0
        }
        schedule = [*rates, *(p for p in self._values if p[0] == "scheduler" and p[1] in steps)]
        if not steps or (changes.keys().isdisjoint(schedule) and not has_other_kinds):
            return
        given = self._task.given_groups.get(name, len(optimizer.param_groups))
        for entry in optimizer.param_groups[:given]:
            forget_rate_by_hand(entry)
        added = [(entry, copy.deepcopy(entry["lr"])) for entry in optimizer.param_groups[given:]]
        vars(optimizer)["_opt_called"] = True  # or a scheduler warns that it is stepped first
        orders = dict.fromkeys([tuple(steps.items()), tuple(steps.items())[::-1]])
        found = [self._replay(name, schedule, order) for order in orders]
        if not np.allclose(found[0], found[-1], rtol=0.02, atol=0):
            raise BadInput(
                f"The schedule has changed, and its rate now depends on the order in which the run "
                f"has stepped its {len(steps)} schedulers. Build them as they were, {_NEW_RUN}"
            )
        for entry, rate in added:  # they have not been there for all of the schedule
            entry["lr"] = rate

    def _replay(
        self, name: str, schedule: Collection[tuple[Any, ...]], steps: Sequence[tuple[str, int]]
    ) -> list[float]:
        """Step schedulers from their start, one after another; return the optimizer's rates."""
        self._write(schedule)
        for key, taken in steps:
            scheduler = self._task.state[key]
            try:
                for _ in range(taken - _steps_of(scheduler)):
                    scheduler.step()
            except Exception as error:
                raise BadInput(
                    f"state[{key!r}] has another schedule now, which cannot take the {taken} steps "
                    f"that the run has taken ({error}). Build it as it was, {_NEW_RUN}"
                ) from error
        return [float(entry["lr"]) for entry in self._task.optimizers[name].param_groups]

    def _owners(self) -> Iterator[tuple[tuple[str, str], Any]]:
        task = self._task
        for name, thing in task.state.items():
            if any(schedulers_among([thing], each) for each in task.optimizers.values()):
                yield ("scheduler", name), thing
            elif isinstance(thing, DataLoader):
                continue  # torchdata's draws a seed when it is asked for its state
            elif self._has_settings and has_state_dict(thing):
                yield ("state", name), thing

    def _read(self) -> Values:
        model = self._task.model
        values: Values = {("frozen", n): not p.requires_grad for n, p in model.named_parameters()}
        for name, optimizer in self._task.optimizers.items():
            kinds = (
                type(x).__name__ for x in schedulers_among(self._task.state.values(), optimizer)
            )
            values["kinds", name, _KINDS] = " and ".join(sorted(kinds)) or "none"
            for index, entry in enumerate(optimizer.param_groups):
                keys = (k for k in entry if k not in _NO_OPTIONS and not k.startswith("livetrain"))
                values |= _values_in({key: entry[key] for key in keys}, ("optimizer", name, index))
        for owner, thing in self._owners():
            found = _values_in(thing.state_dict(), owner)
            is_whole = owner[0] == "scheduler"
            values |= {p: x for p, x in found.items() if is_whole or isinstance(x, int | float)}
        for name, buffer in model.named_buffers() if self._has_settings else ():
            if not nn.parameter.is_lazy(buffer) and buffer.is_floating_point():
                values |= _values_in(buffer, ("buffer", name))
        return values

    def _write(self, paths: Collection[tuple[Any, ...]]) -> None:
        task, values = self._task, {path: self._values[path] for path in paths}
        for (kind, name, *keys), value in values.items():
            if kind == "optimizer":
                _put(task.optimizers[name].param_groups, keys, value)
            elif kind == "buffer":
                task.model.get_buffer(name).fill_(value)
            elif kind == "frozen":
                task.model.get_parameter(name).requires_grad_(not value).grad = None
        for owner, thing in self._owners():
            if own := {path[2:]: value for path, value in values.items() if path[:2] == owner}:
                state = thing.state_dict()
                for path, value in own.items():
                    _put(state, path, value)
                thing.load_state_dict(state)


def _steps_of(scheduler: Any) -> int:
    """Return -1 for one that does not count them, such as one that is told the epoch."""
    parts = () if hasattr(scheduler, "last_epoch") else getattr(scheduler, "_schedulers", ())
    return int(getattr(next(iter(parts), scheduler), "last_epoch", -1))


def _values_in(tree: Any, path: tuple[Any, ...] = ()) -> Values:
    """Return the numbers and words in nested state, by their paths.

    A list of numbers is one value. Arrays and objects are left out.
    """
    if isinstance(tree, Mapping) and all(isinstance(key, str) for key in tree):
        items: Any = tree.items()
    elif isinstance(tree, list) and any(isinstance(item, Mapping) for item in tree[:1]):
        items = enumerate(tree)
    else:
        with suppress(TypeError, ValueError, RuntimeError):
            if json.dumps(tree, default=_number) != "NaN":  # which would differ from itself
                return {path: _number(tree) if isinstance(tree, Tensor) else copy.deepcopy(tree)}
        return {}
    return {p: x for key, item in items for p, x in _values_in(item, (*path, key)).items()}


def _as_text(values: Values) -> str:
    return json.dumps(list(values.items()), default=_number)


def _from_text(text: str) -> Values:
    return {tuple(path): value for path, value in json.loads(text)}


def _differences(old: str, new: str) -> dict[tuple[Any, ...], tuple[Any, Any]]:
    """Return both values for each path at which two results of `_as_text` differ."""
    before = _from_text(old)
    both = ((path, (before.get(path, value), value)) for path, value in _from_text(new).items())
    return {path: (a, b) for path, (a, b) in both if a != b}


def _put(tree: Any, path: Sequence[Any], value: Any) -> None:
    for key in path[:-1]:
        tree = tree[key]
    if isinstance(slot := tree.get(path[-1]) if isinstance(tree, dict) else None, Tensor):
        with torch.no_grad():
            slot.fill_(value)
    else:
        tree[path[-1]] = copy.deepcopy(value)


def _number(value: Any) -> Any:
    if isinstance(value, np.generic) or (isinstance(value, Tensor) and not value.ndim):
        return value.item()
    raise TypeError("not a number")
