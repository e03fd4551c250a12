"""The losses of a script's evaluations, which have no backward to show them.

They come from torch's loss functions, if the training loss is just such a one. Otherwise they are
the numbers that the script reads from a tensor that it calls a loss.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType

import torch
from torch import Tensor

from livetrain._integrity.data.monitor import DataMonitor
from livetrain._integrity.loss_hooks import LossCall
from livetrain._integrity.scripts.passes import Pass
from livetrain._integrity.scripts.script_words import (
    is_only_a_test,
    reads_a_loss,
    split_here,
    splits_named,
)
from livetrain._integrity.scripts.whole_loss import WholeLoss
from livetrain._integrity.sites import Calls, calls_here

_MAX_SETS = 8
_MORE_TRAINED = 0.25  # a set with so much more of trained samples than another is training data


@dataclass
class _Mean:
    total: float = 0.0
    weight: float = 0.0
    count: int = 0

    def add(self, value: float, weight: float) -> None:
        self.total, self.weight = self.total + value * weight, self.weight + weight
        self.count += 1

    @property
    def value(self) -> float:
        return self.total / self.weight


@dataclass(eq=False)
class _DataSet:
    """What is the same each time that one set of data is evaluated, and where that was.

    ``training`` counts the times that the script had begun anew by then, as for each fold.
    """

    samples: int | None
    split: str
    dataset: Callable[[], object]
    calls: Calls
    training: int

    def is_again(self, earlier: "_DataSet") -> bool:
        """One that is made anew is the same. One beside it, such as a test set, is not."""
        is_same = earlier.dataset() is None or earlier.dataset() is self.dataset()
        is_alike = (self.samples, self.split) == (earlier.samples, earlier.split)
        is_next_fold = self.calls == earlier.calls and self.training > earlier.training
        return (is_same and is_alike) or (is_next_fold and self.split == earlier.split)


@dataclass(eq=False)
class _Evaluation:
    """``trained_share`` is of its first samples. ``by_function`` has the mean of each call.

    In a probe the inputs have gradients, as for an adversarial attack or a differential equation.
    """

    data: _DataSet
    is_of_training_loader: bool
    trained_share: float
    has_gradients: bool
    is_probe: bool
    source: Pass | None
    forwards: Counter[int] = field(default_factory=Counter)
    by_function: dict[str, dict[Calls, _Mean]] = field(default_factory=dict)
    by_line: dict[object, _Mean] = field(default_factory=lambda: defaultdict(_Mean))

    @property
    def probes_a_loader(self) -> bool:
        return bool(self.is_probe and self.data.samples and not self.is_of_training_loader)


class EvaluationLosses:
    """Gathers the evaluations between two steps of one thread."""

    def __init__(self, monitor: DataMonitor) -> None:
        self.whole = WholeLoss()
        self._monitor = monitor
        self._open: dict[object, _Evaluation] = {}
        self._current: _Evaluation | None = None
        self._batch_size, self._trainings = 1, 0
        self._curves: list[_DataSet] = []

    @property
    def is_open(self) -> bool:
        return self._current is not None

    @property
    def is_under_attack(self) -> bool:
        """Whether a backward would be for the inputs of a loader that is only evaluated."""
        return bool(self._current and self._current.probes_a_loader)

    def on_new_training(self) -> None:
        """All optimizers are new ones, as for the next fold or stage."""
        self._trainings += 1
        self.whole.look_again()

    def on_forward(
        self,
        module: int,
        batch: Tensor | None,
        source: Pass | None,
        trained: object,
        *,
        is_probe: bool,
    ) -> None:
        """``trained`` is the ``data`` of the pass that was last trained on."""
        split, has_gradients, seen = split_here(), torch.is_grad_enabled(), self._monitor.trained
        calls = () if source else calls_here()
        if not source:  # tensors are told apart by where they are given to the model
            place: object = calls, seen.are_all_in(batch)
        else:
            is_drawn = source.is_a_draw and source.iterator() is None
            place = id(source.loader) if is_drawn else source
        if (key := (place, split, has_gradients, is_probe)) not in self._open:
            if len(self._open) == _MAX_SETS:
                self._open = {k: x for k, x in self._open.items() if x.by_function or x.by_line}
            if len(self._open) < _MAX_SETS:
                own = (source.samples, split, source.dataset) if source else (None, split, _none)
                self._open[key] = _Evaluation(
                    _DataSet(*own, calls or calls_here(), self._trainings),
                    bool(source and source.is_part_of(trained)),
                    seen.share_in(batch),
                    has_gradients,
                    is_probe,
                    source,
                )
        self._current = self._open.get(key)
        self._batch_size = len(batch) if batch is not None and _has_rows(batch) else 1
        if self._current:
            self._current.forwards[module] += 1

    def close(self) -> None:
        """Training goes on."""
        self._current = None

    def forget(self) -> None:
        """A backward has followed, so what had gradients was trained on."""
        if (current := self._current) and current.has_gradients:
            self._open = {key: each for key, each in self._open.items() if each is not current}
        self._current = None

    def on_loss(self, call: LossCall) -> None:
        current = self._current
        if not current or (call.result.requires_grad and not current.has_gradients):
            self.whole.on_loss(call)
        elif size := call.weight():
            means = current.by_function.setdefault(call.name, {})
            means.setdefault(calls_here(2), _Mean()).add(call.mean(), size)

    def on_read(self, value: float, caller: FrameType) -> None:
        if self._current and reads_a_loss(*(place := (caller.f_code, caller.f_lasti))):
            self._current.by_line[place].add(value, self._batch_size)

    def take(self, *, has_trained: bool) -> dict[str, float]:
        """Return the mean losses: ``loss`` for the first set, ``loss_2`` for another, and so on."""
        if not self._open:
            return {}
        scored = {x: means for x in self._open.values() if (means := self._means(x))}
        # Beside a plain evaluation, a probe's loss is that of the attack.
        found = {x: means for x, means in scored.items() if x.by_line or not x.is_probe}
        whole = (x for x in scored if x.probes_a_loader and x.source and x.source.is_over)
        found = found or {x: scored[x] for x in whole}
        found = {x: means for x, means in found.items() if "loss" in means} or found
        self._open, self._current = {}, None
        scores, taken = dict[str, float](), set[int]()
        for evaluation in _worth_a_curve(list(found), has_trained=has_trained):
            if number := self._number_of(evaluation.data, taken):
                taken.add(number)
                suffix = f"_{number}" * (number > 1)
                scores |= {name + suffix: x for name, x in found[evaluation].items()}
        return scores

    def _number_of(self, data: _DataSet, taken: set[int]) -> int:
        for number, earlier in enumerate(self._curves, 1):
            if number not in taken and data.is_again(earlier):
                self._curves[number - 1] = data
                return number
        if len(self._curves) == _MAX_SETS:
            return 0
        self._curves.append(data)
        return len(self._curves)

    def _means(self, evaluation: _Evaluation) -> dict[str, float]:
        functions = {name: _main_call(x).value for name, x in evaluation.by_function.items()}
        # A number that is read only once, after many batches, may as well be their sum. Several
        # that one line reads for each batch may be the parts of its loss.
        batches = min(evaluation.forwards.values())
        read = [x.value for x in evaluation.by_line.values() if batches / 2 < x.count < 2 * batches]
        loss = self.whole.loss_from(functions, read)
        return functions if loss is None else {"loss": loss}


def _worth_a_curve(found: list[_Evaluation], *, has_trained: bool) -> list[_Evaluation]:
    """Leave out the training data beside any other. The first of the rest picks the best epoch."""
    named = splits_named([each.data.calls for each in found])
    splits = {x: x.data.split or name for x, name in zip(found, named, strict=True)}
    least = min((each.trained_share for each in found), default=0)

    def is_trained(each: _Evaluation) -> bool:
        has_samples = not splits[each] and each.trained_share > least + _MORE_TRAINED
        return each.is_of_training_loader or splits[each] == "train" or has_samples

    unseen = [each for each in found if not is_trained(each)] or found
    if not has_trained and all(is_only_a_test(each.data.calls) for each in unseen):
        return []  # the validation set may come only after the first epoch
    return sorted(unseen, key=lambda each: splits[each] != "val")


def _main_call(means: dict[Calls, _Mean]) -> _Mean:
    """Later calls are for other models, such as an average, unless they are for held-out rows."""
    named = dict(zip(means, splits_named(list(means)), strict=True))
    return means[min(means, key=lambda calls: (named[calls] == "train", named[calls] != "val"))]


def _has_rows(batch: Tensor) -> bool:
    return bool(batch.ndim) and not batch.is_nested


def _none() -> None:
    return None
