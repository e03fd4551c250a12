"""When to look at the data, and passing what is seen to the checks."""

import math
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from time import monotonic, thread_time
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import (
    DistributedSampler,
    RandomSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from torch.utils.weak import WeakIdKeyDictionary

from livetrain._control import Describe, Finding
from livetrain._integrity.data.batches import (
    Batch,
    Fetch,
    ModelCall,
    Source,
    is_plain,
    plain_tensors,
)
from livetrain._integrity.data.experiments import experiments
from livetrain._integrity.data.inputs import InputChecks
from livetrain._integrity.data.loaders import LoaderChecks
from livetrain._integrity.data.samples import SampleLog
from livetrain._integrity.data.targets import TargetChecks
from livetrain._integrity.data.trained import TrainedSamples
from livetrain._integrity.hooks import keywords_of_forward
from livetrain._integrity.isolation import NotIsolated
from livetrain._integrity.loss_hooks import LossCall, out_of_graph
from livetrain._integrity.sites import CallStack, listing, stack_here
from livetrain._integrity.tracing.step_inspection import harmlessly

_SHUFFLING = RandomSampler, SubsetRandomSampler, WeightedRandomSampler
_MAX_LOSSES, _JUDGE_EVERY = 4, 16
_MAX_KEPT_BYTES = 2**25  # of an output. A backward needs all the memory that there is
_AT_ONCE, _EARLY_SHARE = 0.03, 0.05  # of a `Budget`: seconds, and then of the run's time
_FAST_STEP = 0.005  # seconds
_FIRST_EXPERIMENT, _EXPERIMENT_GAP = 3, 16  # a step, and the factor to each next one


class Budget:
    """Allows some ``free`` seconds of this thread's time, and then a ``share`` of the run's.

    Only ``at_once`` of the free ones come before they are earned, so a very short run pays little.
    """

    def __init__(self, free: float, share: float) -> None:
        self.at_once, self._free, self._share = _AT_ONCE, free, share
        self._began, self._spent, self._next = monotonic(), 0.0, 0.0

    @property
    def is_open(self) -> bool:
        return monotonic() >= self._next

    @contextmanager
    def spending(self) -> Iterator[None]:
        began = thread_time()
        try:
            with harmlessly(), torch.no_grad(), np.errstate(all="ignore"):
                yield
        finally:
            self._spent += thread_time() - began
            early, late = self._spent - self.at_once, self._spent - self._free
            self._next = self._began + max(early / _EARLY_SHARE, late / self._share)


class DataMonitor:
    """For the thread that trains. The *model* is here the first module that runs in a step.

    Attributes
    ----------
    batch : Batch or None
        That of the last backward, until the next step begins.
    is_looking : bool
        Whether there is time to work out its figures.
    """

    def __init__(self, report: Callable[[Finding], None], can_copy: Callable[[], bool]) -> None:
        self.log = SampleLog()
        self.batch: Batch | None = None
        self.has_one_optimizer = True
        self._report, self._can_copy = report, can_copy
        self._for_steps, self._for_evaluations = Budget(0.15, 0.0025), Budget(0.03, 0.0005)
        self._for_experiments = Budget(0.1, 0.001)
        self._fetches = deque[Fetch](maxlen=2)
        self._sources, self._models = WeakIdKeyDictionary(), WeakIdKeyDictionary()
        self._call: ModelCall | None = None
        self._evaluated: Batch | None = None
        self._losses: list[LossCall] = []
        self._unread: tuple[Any, list[LossCall], list[Fetch]] | None = None  # in place of `batch`
        self._backward_at = 0.0
        self._line: CallStack = ()
        self._loss_line: CallStack = ()
        self._said = set[tuple[str, str]]()
        self._model = self._step = self._looks = 0
        self._is_described = self.is_looking = self._is_due = self._was_in_eval = False
        self.start_over()

    @property
    def trained(self) -> TrainedSamples:
        return self._inputs.trained

    def look_at_once(self) -> None:
        """A script has waited seconds for its imports, and may be too short to earn the time."""
        self._for_steps.at_once = math.inf

    def start_over(self) -> None:
        """The data is no longer the same."""
        self._inputs, self._targets, self._loaders = InputChecks(), TargetChecks(), LoaderChecks()
        self._next_experiment = self._step + _FIRST_EXPERIMENT
        self._rounds = self._passes = 0  # of evaluation; and over the training data
        self._evaluated_at = -1

    def on_new_training(self) -> None:
        """Another model or optimizer has come, as for the next fold or trial."""
        if self._step > _FIRST_EXPERIMENT:
            values = self._targets.values
            with self._for_steps.spending():
                self._judge(is_last=False, may_be_a_part=True)
            self.start_over()
            self._targets.earlier_values = values

    def let_go(self) -> None:
        """Hold nothing of the program's."""
        self._fetches.clear()
        self._unread = None
        self._call, self.batch, self._evaluated, self._losses = None, None, None, []

    # What the program does

    def on_fetch(self, iterator: Any, batch: Any, indices: Any) -> None:
        sampler, dataset = iterator._index_sampler, iterator._dataset
        owner = dataset if type(dataset).__weakrefoffset__ else sampler
        fetch = Fetch(
            batch,
            iterator._num_yielded,
            indices if _keeps_order(iterator) else None,
            self._source_of(owner),
            _shuffles(getattr(sampler, "sampler", None)),
            iterator._num_workers,
            getattr(iterator, "_worker_init_fn", None) is not None,
        )
        self._fetches.appendleft(fetch)

    def on_batch(self, batch: Any, number: int) -> None:
        """Take a task's batch, which need not be from a DataLoader."""
        if not (self._fetches and self._fetches[0].batch is batch):
            self._fetches.appendleft(Fetch(batch, number))

    def on_forward(self, module: nn.Module, args: tuple[Any, ...]) -> None:
        """A forward with gradients."""
        is_after_evaluation = id(module) == self._model and self._call and self._was_in_eval
        if self._is_described or (self._call and not is_after_evaluation):
            return
        self._was_in_eval = not module.training  # it may be an evaluation that has no no_grad
        self.is_looking, self._losses = self._for_steps.is_open, []
        self.batch = self._unread = None
        self._is_due = self._step >= self._next_experiment and self._for_experiments.is_open
        self._call = ModelCall(
            module, args, keywords_of_forward() if self._is_due or not args else {}
        )
        self._line = stack_here() if self.is_looking else self._line

    def on_evaluation(self, module: nn.Module, args: tuple[Any, ...]) -> None:
        """A forward with no gradients."""
        if id(module) != self._model or module.training or not self._for_evaluations.is_open:
            return
        with self._for_evaluations.spending():
            if inputs := plain_tensors(args or keywords_of_forward()):
                self._rounds += self._evaluated_at != self._step
                self._evaluated_at = self._step
                self._evaluated = Batch(
                    inputs[0], [], list(self._fetches), stack_here(), more=inputs[1:]
                )
                self._inputs.add_evaluation(self._evaluated)

    def on_loss(self, call: LossCall) -> None:
        if call.result.requires_grad:
            if self._call and len(self._losses) < _MAX_LOSSES:
                self._losses.append(call)
                if self.is_looking and len(self._losses) == 1:
                    self._loss_line = stack_here()
        elif batch := self._evaluated:
            self._evaluated = None
            with self._for_evaluations.spending():
                self._targets.add_evaluation(Batch(batch.inputs, [call], ()), self._rounds)

    def on_described(self, describe: Describe) -> None:
        """A recipe knows its own samples, and needs none of the checks."""
        self._is_described, self._call = True, None
        if self._for_steps.is_open:
            with self._for_steps.spending():
                self.log.add_described(describe(self._step), self._step)

    def before_backward(self) -> None:
        call, losses = self._call, self._losses
        self._call, self._evaluated, self._losses, self._step = None, None, [], self._step + 1
        if not call:
            return
        last, self._model = self._model, id(call.module)
        before, self._backward_at = self._backward_at, monotonic()
        is_idle = not self.is_looking and last == self._model and call.args
        if is_idle and not self._is_due and self._backward_at < before + _FAST_STEP:
            self._unread = call.args[0], losses, list(self._fetches)  # such a graph is small
            return
        is_usual = call.args and is_plain(call.args[0])
        if call.module not in self._models:
            self._models[call.module] = True
            self.on_new_training()
        if not (inputs := call.args if is_usual else plain_tensors(call[1:])):
            return
        batch = Batch(
            inputs[0], losses, list(self._fetches), self._line, self._loss_line, inputs[1:]
        )
        if self.is_looking:
            with self._for_steps.spending():
                self._look_at(batch)
        if self._is_due and self._step > self._next_experiment:  # or it has started over
            self._next_experiment = self._step * _EXPERIMENT_GAP
            with self._for_experiments.spending(), suppress(NotIsolated):
                is_sure = (
                    self.has_one_optimizer and len(losses) == 1 and bool(batch.fetch_of_targets)
                )
                self._say(experiments(call, batch, is_sure=is_sure) if self._can_copy() else ())
        kept = [x.detached() for x in losses if x.args[0].nbytes <= _MAX_KEPT_BYTES]
        batch.inputs, batch.more, batch.losses[:] = out_of_graph(batch.inputs), (), kept
        vars(batch).pop("loss", None)  # it holds the graph
        self.batch = batch

    def end_epoch(self) -> None:
        self._passes += 1

    def finish(self) -> None:
        with self._for_steps.spending():
            self._judge(is_last=True)

    def blame(self) -> str:
        """Note the samples behind a spike or a NaN, and name them in a sentence."""
        with harmlessly(), np.errstate(all="ignore"):
            if self._unread and is_plain(self._unread[0]):
                self.batch = Batch(*self._unread)
            suspects = self.log.blame(self.batch, self._step - 1) if self.batch else ()
            if self.batch and 0 < len(suspects) < len(self.batch) and suspects[0].index is not None:
                indices = listing(x.index for x in suspects)
                return f" It comes from sample {indices} of the loader's data set."
        return ""

    def _source_of(self, dataset: Any) -> Source | None:
        if type(dataset).__weakrefoffset__ and dataset not in self._sources:
            self._sources[dataset] = Source(weakref.ref(dataset))
        return self._sources.get(dataset) if type(dataset).__weakrefoffset__ else None

    def _look_at(self, batch: Batch) -> None:
        self._looks += 1
        self.log.add(batch, self._step - 1)
        self._inputs.add(batch)
        self._say([*self._targets.add(batch, self._looks), *self._loaders.add(batch)])
        if self._looks % _JUDGE_EVERY == 0:
            self._judge(is_last=False)

    def _judge(self, *, is_last: bool, may_be_a_part: bool = False) -> None:
        self._say(self._inputs.judge(has_evaluated_all=is_last or self._rounds > 1))
        has_seen_all = is_last or (self._passes > 0 and not may_be_a_part)
        self._say(self._targets.judge(self._step, has_seen_all=has_seen_all))

    def _say(self, findings: Iterable[Finding | None]) -> None:
        for finding in filter(None, findings):
            if (cause := (finding.code, finding.hint)) not in self._said:
                self._said.add(cause)
                self._report(finding)


def _shuffles(sampler: object) -> bool:
    is_distributed = isinstance(sampler, DistributedSampler) and sampler.shuffle
    return is_distributed or isinstance(sampler, _SHUFFLING)


def _keeps_order(iterator: Any) -> bool:
    """A ``collate_fn`` may sort a batch, as by the lengths of its sequences."""
    given: Any = getattr(iterator, "_collate_fn", None)
    collate = getattr(given, "func", given)
    code = getattr(collate, "__code__", None) or getattr(type(collate).__call__, "__code__", None)
    return getattr(iterator, "_in_order", True) and not (code and _sorts(code.co_names))


@lru_cache(64)  # it is asked at each batch
def _sorts(names: tuple[str, ...]) -> bool:
    return any("sort" in name for name in names)
