"""The checks of a program's data and state, and where each meets its steps."""

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from livetrain._control import Finding
from livetrain._integrity.data.monitor import DataMonitor
from livetrain._integrity.inspection.inspector import Inspector
from livetrain._integrity.model_index import ModelIndex
from livetrain._integrity.sites import CallStack
from livetrain._integrity.state import weights
from livetrain._integrity.state.gradients import LostGradients
from livetrain._integrity.state.schedules import ScheduleChecks
from livetrain._integrity.tracing.step_inspection import harmlessly


class ProgramMonitor:
    """A `ProgramListener` for the thread that trains. It only reports."""

    def __init__(
        self, index: ModelIndex, inspector: Inspector, report: Callable[[Finding], None]
    ) -> None:
        self.data = DataMonitor(report, inspector.can_run_code)
        self.on_fetch, self.on_loss = self.data.on_fetch, self.data.on_loss
        self._index, self._inspector, self._report = index, inspector, report
        self._layers, self._optimizers = weights.NewLayers(), weights.NewOptimizers()
        self._schedules, self._lost = ScheduleChecks(), LostGradients()
        self._norms, self._loaded = weights.FrozenNorms(), weights.LoadedWeights()
        self._steps, self._has_cut = 0, False

    def on_load(self, module: nn.Module, given: Any, result: Any) -> None:
        self._optimizers.on_load()
        with harmlessly():
            self._say([weights.not_loaded(module, given, result)])
            # If it has been trained, the next fold may well start it from new weights.
            if not (self._steps and self._inspector.is_trained(module)):
                self._loaded.on_load(module, given)

    def on_parameter(self, module: nn.Module, parameter: Tensor) -> None:
        self._layers.on_parameter(module, parameter)

    def on_schedule(self, scheduler: Any, given: Any) -> None:
        with harmlessly():
            self._say(self._schedules.add(scheduler, given, self._steps))

    def on_forward_without_gradients(self, module: nn.Module, args: tuple[Any, ...]) -> None:
        self.data.on_evaluation(module, args)
        if module.training and self._steps < 2 and not self._has_cut:
            with harmlessly():
                self._say([finding := weights.cut_by_checkpoint(module, self._index)])
                self._has_cut = finding is not None

    def before_backward(self, line: CallStack) -> None:
        self.data.before_backward()
        if self._loaded.is_waiting:
            with harmlessly():
                self._say([self._loaded.before_backward()])
        if self.data.is_looking and self._lost.is_watching:
            with harmlessly():
                self._lost.before_backward(self._weights(), line, self.data.batch)

    def after_backward(self) -> None:
        if self._layers.is_waiting:
            with harmlessly():
                self._say(self._layers.after_backward())

    def on_new_optimizer(self, optimizer: Optimizer, line: CallStack) -> None:
        self.data.on_new_training()
        with harmlessly():
            self._say([self._optimizers.add(optimizer, self._steps, line)])

    def before_step(self, optimizer: Optimizer, stepping: list[Tensor], line: CallStack) -> None:
        self._steps += 1
        if self._lost.has_looked:
            with harmlessly():
                self._say(self._lost.before_step(line))
        if self._inspector.learning.wants(optimizer):
            self.data.has_one_optimizer = not self._inspector.learning.has_several_optimizers
            with harmlessly():
                self._say(weights.not_frozen(self._index, stepping, line))
                self._say([self._norms.look(self._index, line)])

    def after_step(self) -> None:
        self._lost.after_step()

    def _weights(self) -> list[Tensor]:
        return list(self._index.parameters.values())

    def _say(self, findings: Iterable[Finding | None]) -> None:
        for finding in filter(None, findings):
            self._report(finding)
