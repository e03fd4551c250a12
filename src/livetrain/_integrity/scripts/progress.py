"""The steps and epochs of a script's thread, which a loop of livetrain's own would name."""

import math
from collections.abc import Mapping
from typing import Any

from torch import nn
from torch.optim import Optimizer

from livetrain._control import EpochResult, Finding
from livetrain._integrity.epoch_monitor import EpochMonitor
from livetrain._integrity.scripts.evaluations import EvaluationLosses
from livetrain._integrity.scripts.first_step import FirstStep
from livetrain._integrity.scripts.models import UsedModels
from livetrain._integrity.scripts.passes import Passes
from livetrain._integrity.scripts.steps import Rounds
from livetrain._integrity.step_monitor import StepMonitor
from livetrain._integrity.tensors import Weights, sample_weights
from livetrain._integrity.tracing.step_inspection import harmlessly

EPOCH_STEPS = 100
"""The length of an epoch where no DataLoader gives one."""
_JUDGED_STEPS = 32  # a shorter last epoch is judged only if it is the only one


class Follower:
    """Is told of one thread's training, on that thread. It may block, or raise to end it."""

    def take_up(
        self, models: list[nn.Module], optimizers: list[Optimizer], is_distributed: bool
    ) -> None:
        """Called at the first backward, and when the models or the optimizers have changed."""

    def before_update(self, optimizer: Optimizer) -> None:
        pass

    def end_step(self, losses: Mapping[str, float]) -> None:
        pass

    def add_losses(self, losses: Mapping[str, float]) -> None:
        """Take more losses of the last step."""

    def add_scores(self, scores: Mapping[str, float]) -> None:
        """Take the losses of an evaluation that has followed the last step."""

    def end_epoch(self) -> None:
        pass

    def on_fault(self, finding: Finding) -> None:
        pass


class Progress:
    """Groups updates into steps and those into epochs, has each judged, and tells the follower.

    ``epoch_steps`` is the length of each epoch, if that is fixed. ``first_step`` is there until
    that has ended.
    """

    def __init__(
        self, monitor: StepMonitor, epochs: EpochMonitor, used: UsedModels, epoch_steps: int | None
    ) -> None:
        self.steps = self.epochs = 0
        self.is_in_step, self.follower = False, Follower()
        self.first_step: FirstStep | None = FirstStep()
        self.passes, self.evaluations = Passes(), EvaluationLosses(monitor.program.data)
        self._context, self._epoch_monitor, self._used = monitor.context, epochs, used
        self._epoch_steps, self._steps_in_epoch, self._awaits_update = epoch_steps, 0, False
        self._rounds, self._optimizers = Rounds(), list[Optimizer]()
        self._step_losses: dict[str, float] = {}
        self._epoch_losses: list[float] = []
        self._last_epoch_loss = math.nan
        self._weights: Weights = {}

    def begin(self) -> None:
        with harmlessly():
            self._weights = sample_weights(self._context.model_index.model)

    def expect(self, optimizers: list[Optimizer]) -> None:
        """Take those that train from now on."""
        if self._optimizers and set(self._optimizers).isdisjoint(optimizers):
            self.evaluations.on_new_training()
        self._optimizers = optimizers
        self._rounds.expect(optimizers)

    def add_update(self, optimizer: Optimizer | None, losses: Mapping[str, float]) -> None:
        """None stands for one by hand."""
        is_new_pass = self.passes.training and not (self._steps_in_epoch or self._epoch_steps)
        if optimizer and self._rounds.is_late(optimizer) and not is_new_pass:
            self.follower.add_losses(losses)
            return
        if optimizer in self._rounds.stepped:
            self._end_step()
        self._step_losses |= losses
        if optimizer is None or self._rounds.add(optimizer):
            self._end_step()
            if self._awaits_update:
                self._end_pass()

    def before_fetch(self, iterator: Any, *, heeds_other_loaders: bool) -> None:
        if self.passes.before_fetch(iterator, heeds_other_loaders=heeds_other_loaders):
            self._end_pass()

    def after_fetch(self, iterator: Any, batch: Any) -> None:
        self.passes.after_fetch(iterator, batch)
        self.is_in_step = False

    def on_exhausted(self, iterator: Any) -> None:
        if not self.passes.on_exhausted(iterator):
            return
        if self.is_in_step:  # the script may yet apply the gradients that it has gathered
            self.is_in_step, self._awaits_update = False, True
        else:
            self._end_pass()

    def finish(self) -> None:
        """The script has run to its end."""
        if self.passes.training and self.passes.training.is_over:
            self._end_pass()
        elif self._rounds.stepped:
            self._end_step()
        if self._steps_in_epoch >= (_JUDGED_STEPS if self.epochs else 1):
            self._judge_epoch()

    def end_evaluations(self) -> None:
        if not (scores := self.evaluations.take(has_trained=self.steps > 0)):
            return
        if self.epochs and not self._steps_in_epoch and "loss" in scores:
            metrics = {"loss": self._last_epoch_loss, "val/loss": scores["loss"]}
            result = EpochResult(epoch=self.epochs, step=self.steps, metrics=metrics)
            self._epoch_monitor.check_scores(
                result, None, may_be_meant=True
            )  # it may keep its best
        self.follower.add_scores(scores)

    def _end_pass(self) -> None:
        self.is_in_step = self._awaits_update = False
        if self._rounds.stepped:
            self._end_step()
        if self._steps_in_epoch and not self._epoch_steps:
            self._end_epoch()

    def _end_step(self) -> None:
        self.end_evaluations()
        losses, self._step_losses = self._step_losses, {}
        self._rounds.end()
        self.passes.end_step()
        self.steps += 1
        self._steps_in_epoch += 1
        self._used.end_step(self._optimizers)
        if "loss" in losses:
            self._epoch_losses.append(losses["loss"])
        self._epoch_monitor.check_spikes(losses)
        self._context.batch = self._context.batch_number = None
        self.follower.end_step(losses)
        self.first_step = None
        if self._steps_in_epoch >= (self._epoch_steps or self._longest_epoch()):
            self._end_epoch()

    def _longest_epoch(self) -> float:
        """After a pass is over, its last batches may still wait for their steps."""
        if not (training := self.passes.training):
            return EPOCH_STEPS
        return training.fetched + EPOCH_STEPS if training.is_over else math.inf

    def _end_epoch(self) -> None:
        self.end_evaluations()
        self._judge_epoch()
        self.epochs += 1
        self._last_epoch_loss = sum(self._epoch_losses) / max(1, len(self._epoch_losses))
        self._steps_in_epoch, self._epoch_losses = 0, []
        self.passes.end_epoch()
        self.follower.end_epoch()

    def _judge_epoch(self) -> None:
        with harmlessly():
            before, self._weights = self._weights, sample_weights(self._context.model_index.model)
            self._epoch_monitor.check_weights(before, self._weights)
            self._epoch_monitor.check_epoch(self._steps_in_epoch)
