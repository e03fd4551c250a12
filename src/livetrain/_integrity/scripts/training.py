"""The guard of one of a script's threads: its forwards, backwards and updates."""

import threading
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from livetrain._control import Finding, FindingLog
from livetrain._integrity import hooks
from livetrain._integrity.checks import stale
from livetrain._integrity.checks.progress import holds_copies
from livetrain._integrity.faults import Fault
from livetrain._integrity.guard import CheckingGuard
from livetrain._integrity.loss_hooks import LossCall
from livetrain._integrity.model_index import gradients_of, parameters_of
from livetrain._integrity.scripts.hooks import has_compiled, made_at, unscaled
from livetrain._integrity.scripts.losses import TrainingLosses
from livetrain._integrity.scripts.models import FoundModels, GivenModel, UsedModels
from livetrain._integrity.scripts.ownership import SharedModel
from livetrain._integrity.scripts.progress import Follower, Progress
from livetrain._integrity.scripts.steps import HandUpdates
from livetrain._integrity.sites import stack_here
from livetrain._integrity.subclasses import unsynced_gradients
from livetrain._integrity.tensors import tensors_in
from livetrain._integrity.tracing import graph
from livetrain._integrity.tracing.step_inspection import harmlessly

_SEARCHED_BACKWARDS, _STRAY_STEPS = 3, 16


class ThreadGuard(CheckingGuard):
    """It only reports faults. ``epoch_steps`` is the length of each epoch, if that is fixed.

    Attributes
    ----------
    updates, backwards : int
        An update is the step of one optimizer, or one by hand.
    optimizers : list
        Those that train now.
    progress : Progress
        The steps and epochs that the updates make.
    """

    def __init__(
        self,
        models: GivenModel | FoundModels,
        log: FindingLog,
        trace_option: str,
        *,
        trace: bool,
        epoch_steps: int | None,
        follower_for: Callable[["ThreadGuard"], Follower],
    ) -> None:
        root = models.root_for_a_thread()
        super().__init__(root, log, trace_option, trace=trace, on_fault=self._on_fault)
        self.monitor.guard_a_script(finds_models=models.are_found)
        self.thread = threading.current_thread()
        self.updates = self.backwards = 0
        self.optimizers: list[Optimizer] = []
        self.has_trained = False
        self._models, self._group, self._used = models, root, UsedModels(models, self._index)
        self.progress = Progress(self.monitor, self._epochs, self._used, epoch_steps)
        self._passes, self._evaluations = self.progress.passes, self.progress.evaluations
        self._follower_for = follower_for
        self._losses, self._by_hand = TrainingLosses(), HandUpdates()
        self._known: WeakSet[Optimizer] = WeakSet()
        self._first_faults: dict[str, Finding] = {}
        self._forwards_without_gradients = self._stray_steps = 0
        self._is_stepping = self._has_stepped = self._retains = self._has_graph = False
        self._context.earlier_nodes = range(graph.next_number(), graph.next_number())

    @property
    def trained(self) -> list[nn.Module]:
        """The models that the optimizers hold; with no optimizer, all that can learn."""
        held = [p for optimizer in self.optimizers for p in parameters_of(optimizer)]
        found = self._models.holding(held or self._index.parameters.values())
        # What torch.jit.script makes has the very weights of its original.
        return list({frozenset(x.index.parameters.values()): x.root for x in found}.values())

    @property
    def models(self) -> Mapping[str, nn.Module]:
        """Those that have run on this thread, by name, but for some that have long been idle."""
        return dict(self._group.named_children())

    @property
    def is_distributed(self) -> bool:
        return self._models.has_seen_ddp

    # Forwards

    def on_forward(self, model: SharedModel, module: nn.Module, args: tuple[Any, ...]) -> None:
        if not model.enter_layer():
            self._look_for_update()
            if torch.is_grad_enabled():
                self._start_graph()
            if not model.enter():
                return
            self._use(model)
            self._begin_call(module, args)
        self.monitor.on_forward(module, args)

    def after_forward(self, model: SharedModel, module: nn.Module, output: object) -> None:
        model.leave(output)
        if self._forwards_without_gradients and not torch.is_grad_enabled():
            self._forwards_without_gradients -= 1
        if self.progress.first_step:
            self.progress.first_step.after_forward(module, output)

    def _begin_call(self, module: nn.Module, args: tuple[Any, ...]) -> None:
        passes, has_gradients = self._passes, torch.is_grad_enabled()
        if not has_gradients:
            self._forwards_without_gradients += 1
            if self._forwards_without_gradients > 1:
                return
        passes.has_run = True
        source = passes.latest
        is_on_training_batch = bool(source and source is passes.training and not source.is_over)
        if has_gradients and module.training:
            self.progress.is_in_step = True
            self._evaluations.close()
        elif not (self.progress.is_in_step or (is_on_training_batch and module.training)):
            batch = next(tensors_in(args), None)
            own = source if source and not source.was_trained else None
            is_probe = has_gradients and batch is not None and batch.requires_grad
            is_probe = is_probe and not self._reaches(list(tensors_in(args))[:1])
            self._evaluations.on_forward(
                id(module), batch, own, passes.trained_data, is_probe=is_probe
            )
            if not (self.updates or module.training or has_gradients):
                self.monitor.note_first_evaluation(module)
        if has_gradients:
            if not (self.backwards or self._has_graph):  # the others have prepared the data
                others = [x for x in self._used if id(module) not in x.index.stateful]
                self._used.let_go(others, self.optimizers or list(made_at))
            if not self._has_graph:
                has_batch = source and not source.is_exhausted
                self._context.batch = passes.batch if has_batch else args
                self._context.batch_number = source.fetched if source and has_batch else 0
            self._has_graph = True
            if self.progress.first_step:
                self.progress.first_step.on_call(module, args, passes.batch)

    def _use(self, model: SharedModel) -> None:
        if self._used.add(model) and not (self.backwards or has_compiled.is_set()):
            self.monitor.inspector.inspect_first_step()

    def _start_graph(self) -> None:
        """Move the line between this step's graph and earlier ones.

        One has ended for sure when all that can learn has been stepped, and the model runs again.
        """
        if not self._has_stepped:
            return
        self._has_stepped, updates = False, self._context.updates
        held = {id(p) for optimizer in updates for p in parameters_of(optimizer)}
        if updates and all(id(p) in held or not p.requires_grad for p in self._parameters()):
            end = min(update.next_node for update in updates.values())
            self._context.earlier_nodes = range(self._context.earlier_nodes.start, end)

    # Losses

    def on_loss(self, call: LossCall) -> None:
        if self.progress.first_step:
            self.progress.first_step.on_loss(call)
        with harmlessly():
            self._evaluations.on_loss(call)

    def on_read(self, tensor: Tensor, value: Any, caller: FrameType) -> None:
        """Outside ``no_grad``, it may be a sum of training losses that is printed."""
        if self._evaluations.is_open and isinstance(value, float):
            is_fresh = self._has_graph if tensor.requires_grad else not torch.is_grad_enabled()
            if is_fresh:
                self._evaluations.on_read(value, caller)

    def before_backward(self, roots: list[Tensor], retains: bool, gradient: Any) -> None:
        self._retains = retains
        if not self._has_graph and self.backwards < _SEARCHED_BACKWARDS:  # no forward was seen
            for model in self._models.holding(graph.leaves_behind(roots)):
                self._use(model)
        if not (self._used and (self._has_graph or self.backwards or self._reaches(roots))):
            return
        self._look_for_update()
        if uncleared := self._by_hand.uncleared():
            names = map(str, map(self._index.name_of, uncleared))
            self._log.report(stale.stale_gradient_by_hand(names, stack_here()))
        if not (self.updates and self._evaluations.is_under_attack):
            if not self.progress.is_in_step:
                self._evaluations.forget()
            self.progress.is_in_step, self._has_graph = True, False
            self._passes.on_backward()
        self.backwards += 1
        self._begin_training()
        self.monitor.before_backward(roots, retains)
        if self._losses.parts and not self._has_gradients():
            self._losses.parts.clear()  # the script has thrown their gradients away
        if roots and (loss := unscaled(roots[0])).numel() == 1:
            with harmlessly():
                self._evaluations.whole.at_backward(loss)
                is_factor = isinstance(gradient, Tensor) and len(roots) == 1
                if not self._losses.add(loss, gradient if is_factor else None):
                    self.monitor.search_graph(roots)

    def after_backward(self, error: Exception | None) -> None:
        for model in self._used:
            model.release() if error else model.after_backward(retains=self._retains)
        if self.backwards and not error:
            self.monitor.after_backward()
            if not self.optimizers:
                with harmlessly():
                    self._by_hand.after_backward(self._parameters())

    def on_scaler_update(self) -> None:
        """The scaler may have skipped the step."""
        self._losses.parts.clear()

    # Updates

    def before_step(self, optimizer: Optimizer, closure: Any) -> hooks.Closure | None:
        if not (self.has_trained or self._has_graph or closure or _has_a_rate(optimizer)):
            return None  # torch.distributed.checkpoint makes such a step, before it loads
        if optimizer not in self._known or not self.monitor.follows(optimizer):
            for model in self._models.holding(parameters_of(optimizer)):
                self._use(model)
        if optimizer in self._known or self.monitor.follows(optimizer):
            self.progress.follower.before_update(optimizer)
        if not self.monitor.follows(optimizer):
            self._check_stray(optimizer)
            return closure
        for model in self._used:
            if model.index.is_trained_by(optimizer):
                model.check_write("step an optimizer of")
        self._is_stepping = True
        if closure is None:
            self._passes.on_backward()  # the gradients may be from torch.autograd.grad
            self._begin_training()
        return self.monitor.before_step(optimizer, closure)

    def after_step(self, optimizer: Optimizer) -> None:
        if not self.monitor.follows(optimizer):  # it has only loose tensors
            self._end_update(optimizer) if optimizer in self._known else self._losses.parts.clear()
            return
        self.monitor.after_step(optimizer)
        if self._is_stepping:  # or else it is the wrapper of the one that has just stepped
            self._is_stepping = False
            self._end_update(optimizer)

    def _check_stray(self, optimizer: Optimizer) -> None:
        """The model may have got new weights since its only optimizer was made."""
        if not (self.updates or gradients_of(parameters_of(optimizer))) and self._has_gradients():
            self._stray_steps += 1
            if self._stray_steps == _STRAY_STEPS:
                self._log.report(holds_copies(self._stray_steps, stack_here()))

    def _begin_training(self) -> None:
        if not self.has_trained:
            self.has_trained, self.progress.follower = True, self._follower_for(self)
            self._find_optimizers()
            self.progress.begin()

    def _look_for_update(self) -> None:
        if not self.optimizers and self.backwards:
            has_updated = False
            with harmlessly():
                has_updated = self._by_hand.take_update()
            if has_updated:
                self.monitor.after_update_by_hand()
                self._end_update(None)

    def _end_update(self, optimizer: Optimizer | None) -> None:
        self.updates += 1
        self._has_stepped, self.progress.is_in_step = True, False
        for model in self._used:
            model.release()
        if "loss" in (losses := self._losses.take(optimizer)):
            self._evaluations.whole.compare(losses["loss"])
        if optimizer and optimizer not in self._known:
            self._find_optimizers(optimizer)
        self.progress.add_update(optimizer, losses)

    def _find_optimizers(self, stepped: Optimizer | None = None) -> None:
        """Also those that have not stepped yet, so that the first checkpoint has all models."""
        made = [x for x in list(made_at) if self._models.holding(parameters_of(x))]
        if not self.optimizers and self._models.are_found:
            # Loose tensors, such as a temperature. Later ones may be an attack on each batch.
            made += [x for x in list(made_at) if made and x not in made]
        # A checkpoint knows them by their places, so a new one takes that of the one it replaces.
        earlier = [stepped or x if x in self._losses.replaced else x for x in self.optimizers]
        found = [*earlier, *made, *filter(None, [stepped])]
        # A wrapper shares the groups of the optimizer inside it, which is the one that steps.
        by_groups = {id(x.param_groups): x for x in found if x not in self._losses.replaced}
        self.optimizers = list(by_groups.values())
        self._known |= self.optimizers
        self.progress.expect(self.optimizers)
        self.progress.follower.take_up(self.trained, self.optimizers, self.is_distributed)

    # Loaders, and the end

    def before_fetch(self, iterator: Any) -> None:
        self._look_for_update()
        # Only one rank may be about to validate, and the others would wait for it elsewhere.
        self.progress.before_fetch(iterator, heeds_other_loaders=not self.is_distributed)

    def finish(self, *, is_complete: bool) -> None:
        """The script has ended. If it ran to its end, judge all that it has done."""
        if is_complete:
            self._look_for_update()
            self.progress.finish()
            self.monitor.finish_script()
        self.progress.end_evaluations()
        self.monitor.program.data.let_go()

    def _parameters(self) -> list[Tensor]:
        return list(self._index.parameters.values())

    def _has_gradients(self) -> bool:
        is_any = any(weight.grad is not None for weight in self._index.parameters.values())
        return is_any or bool(unsynced_gradients(self._group))

    def _reaches(self, roots: list[Tensor]) -> bool:
        return any(map(self._index.has, graph.leaves_behind(roots)))

    def _on_fault(self, fault: Fault) -> None:
        """The script goes on, and NaN spreads: count the consequences under their cause."""
        finding = fault.explain(self._context)
        self.progress.follower.on_fault(
            self._log.report(self._first_faults.setdefault(finding.code, finding))
        )


def _has_a_rate(optimizer: Optimizer) -> bool:
    return any(group.get("lr", 1) != 0 for group in optimizer.param_groups)
