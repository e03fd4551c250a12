"""When to inspect a step, and passing what is seen to the checks.

The first steps are inspected, and then ever fewer. The other steps pay only for a few counters.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from threading import get_ident
from time import monotonic

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from livetrain._control import Finding, LayerFigures
from livetrain._integrity import hooks
from livetrain._integrity.checks import evaluation, kept_graphs, loss_input
from livetrain._integrity.checks.loss_input import LossInputs
from livetrain._integrity.checks.nan_origin import GraphLines
from livetrain._integrity.checks.order import StepOrder
from livetrain._integrity.checks.untrained import UntrainedWeights
from livetrain._integrity.inspection.layers import RECTIFIERS, DeadUnits
from livetrain._integrity.inspection.learning import LearningMonitor, Report
from livetrain._integrity.model_index import ModelIndex, parameters_of
from livetrain._integrity.sites import CallStack
from livetrain._integrity.state.gradients import ConstantTerms
from livetrain._integrity.tracing.step_inspection import StepInspection, TorchCall, harmlessly

_FIRST_INSPECTIONS = 3
_REST, _MIN_REST_SECONDS = 400, 2.0  # until the next: times the last one's length, and at least
_MAX_BACKWARDS = 8  # in one inspection, which otherwise lasts until an optimizer has stepped
_EVALUATION_INSPECTIONS = 2
_MIN_GAP = 4  # steps; a forward with no gradients that comes more often is part of training
_JUDGE_FROM, _NEW_START = 8, 64  # backward passes


class Inspector:
    """For the thread that trains. Only the steps of ``thread`` are inspected.

    Attributes
    ----------
    wants_forward : bool
        Whether `on_forward` has anything to do.
    lines : GraphLines or None
        For a program whose steps cannot be replayed.
    may_only_collect : bool
        Whether a task's step is under way that has not trained. It may be refreshing BatchNorm.
    """

    def __init__(self, index: ModelIndex, report: Report) -> None:
        self.thread: int | None = None
        self.wants_forward = self.may_only_collect = False
        self.order, self.untrained = StepOrder(), UntrainedWeights(index)
        self.lines: GraphLines | None = None
        self.learning = LearningMonitor(index, report)
        self._index, self._report = index, report
        self._kept, self._inputs, self._dead = kept_graphs.KeptGraphs(), LossInputs(), DeadUnits()
        self._held: set[int] = set()
        self._terms = ConstantTerms()
        self._inspection: StepInspection | None = None
        self._compiled_graphs: int | None = None
        self._backwards = self._began_at_backward = self._evaluations = 0
        self._last_outside = self._last_eval_forward = 0  # the steps at which they came
        self._is_evaluating = self._is_ending_epoch = self._has_stepped = self._is_due = False
        self._was_outside = self._has_checked_mode = False
        self._began = 0.0
        self._layers_run: list[str] = []
        self.start_over()

    @property
    def layers(self) -> Mapping[str, LayerFigures]:
        return self.learning.layers

    def start_over(self) -> None:
        """Inspect the next steps like the first: the model has been changed on purpose."""
        self.end_inspection()
        self.learning.forget()
        self._origin, self._next_backward, self._next_time = self._backwards, 0, 0.0

    def inspect_first_step(self) -> None:
        """For a program that is known to compile nothing."""
        self._is_due = self.wants_forward = True

    def note_new_optimizer(self) -> None:
        """A script may train one model after another. It may also make one for each step."""
        self.learning.forget()
        if self._backwards - self._origin > _NEW_START:
            self._origin, self._next_backward = self._backwards, 0

    def finish(self) -> None:
        """Judge what has been seen, even if the run was short."""
        self.end_inspection()
        if self._backwards > _FIRST_INSPECTIONS:
            with harmlessly():
                self._report_all(self.untrained.judge(self._held, self._layers_run))

    def hold(self, optimizer: Optimizer) -> None:
        self._held.update(map(id, parameters_of(optimizer)))

    # The events of training

    def on_forward(self, module: nn.Module) -> None:
        """A forward with gradients."""
        if self._is_ending_epoch:
            self.on_forward_outside(module)
        elif module.training or self._has_stepped or not self._is_evaluating:
            if self._has_stepped or self._is_evaluating:
                self.end_inspection()
            if self._is_due:
                self._begin_inspection()
            self.wants_forward = False

    def on_eval_forward(self) -> None:
        """A forward with gradients in eval mode: that of a frozen layer, or of a validation."""
        steps = self.learning.steps
        gap, self._last_eval_forward = steps - self._last_eval_forward, steps
        if gap >= _MIN_GAP and not self.may_only_collect:
            self._inspect_evaluation()

    def on_forward_outside(self, module: nn.Module, *, is_in_step: bool = False) -> None:
        """A forward with no gradients, or at the end of an epoch. In a step it makes targets."""
        steps = self.learning.steps
        gap, self._last_outside = steps - self._last_outside, steps
        if self._is_ending_epoch:
            if not module.training:
                self._inspect_evaluation()
            elif not self._has_checked_mode:  # the layers inside it need no second report
                self._has_checked_mode = True
                self._check_mode(module)
        elif gap and not self.may_only_collect:
            is_rare = gap >= _MIN_GAP
            # With one batch for an epoch, each step is followed by a validation.
            is_sampled = steps - gap < _JUDGE_FROM <= steps and self.is_trained(module)
            if (is_rare or is_sampled) and not module.training:
                self._inspect_evaluation()
            elif is_rare and self._was_outside and not is_in_step:
                self._check_mode(module)  # a first one may begin to refresh BatchNorm
            self._was_outside = is_rare and module.training

    def before_backward(self, roots: list[Tensor]) -> None:
        self._backwards += 1
        self.may_only_collect = False
        if self._kept.followed <= kept_graphs.FOLLOWED:
            with harmlessly():
                self._report_all([self._kept.at_backward(roots)])
        if self._inspection and not self._is_evaluating:
            with harmlessly():
                self.order.add("backward")
                self.untrained.at_backward(roots)
                if self.lines:
                    self.lines.at_backward(roots)
                self._report_all(
                    [*self._inputs.at_backward(roots), *self._terms.at_backward(roots)]
                )
            if self._backwards - self._began_at_backward >= _MAX_BACKWARDS:
                self._has_stepped = self.wants_forward = True
        if self._backwards >= self._next_backward or monotonic() >= self._next_time:
            self._plan_inspection()

    def before_step(
        self, optimizer: Optimizer, stepping: list[Tensor], loss: Callable[[], float | None]
    ) -> None:
        if self.learning.wants(optimizer):
            self.hold(optimizer)
            cleared = self.order.cleared_before_now()
            self.order.cleared = cleared or self.order.cleared
            self.learning.before_step(optimizer, stepping, loss(), cleared)
        if self._inspection:
            self._has_stepped = self.wants_forward = True
            if not self._is_evaluating:
                self.order.add("step")

    def after_step(self, optimizer: Optimizer, step: CallStack, backward: CallStack) -> None:
        self.learning.after_step(optimizer, self._dead, step, backward)

    @contextmanager
    def ending_epoch(self) -> Iterator[None]:
        self.end_inspection()
        self._is_ending_epoch, self.wants_forward, self._has_checked_mode = True, True, False
        try:
            yield
        finally:
            self._is_ending_epoch = False
            self.end_inspection()

    def end_inspection(self) -> None:
        inspection, was_evaluating = self._inspection, self._is_evaluating
        if inspection and get_ident() != self.thread:
            return
        self._inspection, self._is_evaluating, self._has_stepped = None, False, False
        if inspection:
            inspection.end()
        if inspection and not was_evaluating:
            now, self._layers_run = monotonic(), list(inspection.layers_run)
            self._next_time = now + max(_MIN_REST_SECONDS, _REST * (now - self._began))
            with harmlessly():
                self._report_all(self.order.end_inspection())
                if self._backwards >= _JUDGE_FROM:
                    self._report_all(self.untrained.judge(self._held, self._layers_run))

    # Inspections

    def _plan_inspection(self) -> None:
        """The next forward begins it. The very first step shows whether the model is compiled."""
        count = self._backwards - self._origin
        if self._backwards >= self._next_backward:
            self._next_backward = self._origin + (
                count + 1 if count < _FIRST_INSPECTIONS else 2 * count + 2
            )
        self._next_time = monotonic() + _MIN_REST_SECONDS
        if self._is_due or self._backwards == 1:  # no forward has come, or none was inspected
            self.learning.sample_soon({})
        self._is_due = self.wants_forward = True

    def _begin_inspection(self) -> None:
        if self._inspection:
            return
        self._is_due, self._began_at_backward, self._began = False, self._backwards, monotonic()
        self._inputs, self._dead = LossInputs(), DeadUnits()
        if self._can_inspect():
            self._inspection = StepInspection(self._index, self._observe)
            if self.lines:
                self.lines.begin()
        self.learning.sample_soon(self._inspection.layers_run if self._inspection else {})

    def _inspect_evaluation(self) -> None:
        if self._evaluations < _EVALUATION_INSPECTIONS and not self._is_evaluating:
            self.end_inspection()
            if self._can_inspect():
                self._evaluations += 1
                self._inspection = StepInspection(self._index, self._observe_evaluation)
                self._is_evaluating = self.wants_forward = True

    def is_trained(self, module: nn.Module) -> bool:
        return not self._held.isdisjoint(map(id, module.parameters()))

    def _check_mode(self, module: nn.Module) -> None:
        with harmlessly():
            is_gan = self.learning.has_several_optimizers
            self._report_all(evaluation.forward_in_train_mode(module, self._index, is_gan=is_gan))

    def allow_inspections(self) -> None:
        """On the calling thread."""
        self.thread, self._compiled_graphs = get_ident(), _compiled_graphs()

    def can_run_code(self) -> bool:
        """A mode would make torch.compile compile everything again."""
        return (
            get_ident() == self.thread
            and self._compiled_graphs == _compiled_graphs()
            and not torch._C._dynamo.eval_frame.get_eval_frame_callback()
            and not torch._C._is_tracing()
        )

    def _can_inspect(self) -> bool:
        return self.can_run_code() and not hooks.is_followed()

    def _observe(self, call: TorchCall) -> None:
        inspection = self._inspection
        assert inspection
        if self.lines:
            self.lines.after_call()
        self._terms.observe(call)
        self.learning.has_policy |= call.caller.f_code.co_name == "log_prob"
        if call.name in RECTIFIERS:
            self._dead.observe(call, inspection.layers_run.get(call.layer))
        elif call.name in LossInputs.CALLS:
            self._report_all([self._inputs.observe(call)])
        elif call.name in UntrainedWeights.CALLS:
            self.untrained.observe(call)
        elif call.name in kept_graphs.KeptGraphs.CALLS:
            self._kept.observe(call, inspection.first_node)
        else:
            self.order.observe(call)

    def _observe_evaluation(self, call: TorchCall) -> None:
        self._report_all(
            [evaluation.dropout_in_eval(call, self._index), loss_input.in_evaluation(call)]
        )

    def _report_all(self, findings: Iterable[Finding | None]) -> None:
        for finding in filter(None, findings):
            self._report(finding)


def _compiled_graphs() -> int:
    return torch._dynamo.utils.counters["stats"]["unique_graphs"]
