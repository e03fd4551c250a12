"""The guard for a plain script, which has no worker."""

import sys
import threading
import weakref
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook
from torch.optim import Optimizer
from torch.utils._pytree import tree_leaves

from livetrain._control import BadInput, Finding, FindingLog, LayerFigures, WrongState, check_codes
from livetrain._integrity import hooks
from livetrain._integrity.checks import access
from livetrain._integrity.diagnosis import diagnose
from livetrain._integrity.faults import FaultContext
from livetrain._integrity.model_index import ModelIndex, gradients_of, parameters_of
from livetrain._integrity.sites import stack_here, stack_of_caller
from livetrain._integrity.step_monitor import StepMonitor
from livetrain._integrity.tensors import tensors_in
from livetrain._integrity.tracing import graph

_ONE_EACH = (
    "Give each thread its own model with copy.deepcopy(model), and its own optimizer; or hold "
    "one lock from the forward to the optimizer's step."
)


class _Ownership:
    """A thread's ownership of the model, from a forward with gradients to its step."""

    def __init__(self, model_index: ModelIndex) -> None:
        self._index = model_index
        self.thread = threading.current_thread()
        self.graphs: weakref.WeakSet[graph.GraphToken] = weakref.WeakSet()
        self.open_forwards = 0
        self.ran_backward = False

    @property
    def is_valid(self) -> bool:
        """False once no step can follow, as after an evaluation that forgot ``no_grad``."""
        frame = sys._current_frames().get(self.thread.ident or 0)
        if frame is None or not stack_here(frame):  # it has ended, or is idle in its pool
            return False
        has_gradients = self.ran_backward and gradients_of(self._index.parameters.values())
        return bool(self.open_forwards or has_gradients or self.graphs)


class Watch:
    """The guard around a ``with`` block; see `watch`."""

    def __init__(self, model: nn.Module, trace: bool, ignore: Collection[str]) -> None:
        self._log = FindingLog(lambda: (0, self._steps), ignore=ignore)
        self._monitor = StepMonitor(model, self._log, "trace=True", trace=trace)
        self._context, self._index = self._monitor.context, self._monitor.context.model_index
        self._steps = 0
        self._lock = threading.Lock()
        self._claim: _Ownership | None = None
        self._local = threading.local()
        self._exit: ExitStack | None = None

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The findings so far. Any thread; never blocks."""
        return self._log.findings

    @property
    def layers(self) -> Mapping[str, LayerFigures]:
        """Each layer's latest figures, as `TrainingWorker.layers` has them."""
        return self._monitor.inspector.layers

    def __enter__(self) -> Self:
        if self._exit:
            raise WrongState("A watch is used once. Call livetrain.watch(model) again.")
        with ExitStack() as stack:
            hooks.attach(self)
            stack.callback(hooks.detach, self)
            stack.enter_context(register_module_forward_hook(self._after_forward, always_call=True))
            load_hook = hooks.LoadHook(lambda: self._refuse_if_foreign("load weights into"))
            load_hook.place_on(self._index.stateful.values())
            stack.callback(load_hook.remove)
            stack.enter_context(self._monitor.observing())
            self._monitor.begin()
            stack.callback(self._monitor.end)
            self._exit = stack.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        assert self._exit
        self._exit.close()
        if error:
            self._explain(error)
            return
        self._monitor.finish_script()

    def _explain(self, error: BaseException) -> None:
        if getattr(error, "_livetrain_explained_by", None) == id(self):
            return
        if finding := diagnose(error, self._current_context()):
            error.add_note(str(self._log.report(finding)))
            vars(error)["_livetrain_explained_by"] = id(self)

    def _current_context(self) -> FaultContext:
        """Return the fault context; each thread numbers its own graph nodes."""
        self._context.earlier_nodes = getattr(self._local, "earlier_nodes", range(0))
        return self._context

    def _other_owner(self) -> _Ownership | None:
        claim = self._claim
        foreign = claim and claim.thread is not threading.current_thread() and claim.is_valid
        return claim if foreign else None

    def _own_claim(self) -> _Ownership | None:
        claim = self._claim
        return claim if claim and claim.thread is threading.current_thread() else None

    def _refuse_if_foreign(self, action: str) -> None:
        if other := self._other_owner():
            raise access.refuse(self._log, f"tried to {action}", other.thread.name, _ONE_EACH)

    def on_forward(self, module: nn.Module) -> None:
        if id(module) not in self._index.stateful:
            return
        if (claim := self._own_claim()) and claim.open_forwards and torch.is_grad_enabled():
            claim.open_forwards += 1  # a layer within a call that has been dealt with
            self._monitor.on_forward(module)
            return
        with self._lock:
            other = self._other_owner()
            if torch.is_grad_enabled():
                self._start_step()
                if not other:
                    self._claim = claim = self._own_claim() or _Ownership(self._index)
                    claim.open_forwards += 1
                    self._monitor.on_forward(module)
            elif not other:
                self._monitor.on_forward(module)
        if other:
            access.report_foreign_forward(self._log, self._index, other.thread.name, _ONE_EACH)

    def on_recompute(self, module: nn.Module) -> None:
        self._monitor.on_recompute(module)

    def _start_step(self) -> None:
        """Move the line between this step's graph and earlier ones.

        A script does not say where its steps end. One has ended for sure when all that
        can learn has been stepped, and the model runs again.
        """
        local = self._local
        if not hasattr(local, "earlier_nodes"):
            local.earlier_nodes = range(graph.next_number(), graph.next_number())
        if not vars(local).pop("has_stepped", False):
            return
        updates = self._context.updates.items()
        own = {o: update for o, update in updates if update.thread == threading.get_ident()}
        held = {id(p) for optimizer in own for p in parameters_of(optimizer)}
        trainable = (p for p in self._index.parameters.values() if p.requires_grad)
        if own and all(id(p) in held for p in trainable):
            end = min(update.next_node for update in own.values())
            local.earlier_nodes = range(local.earlier_nodes.start, end)

    def _after_forward(self, module: nn.Module, args: object, output: object) -> None:
        if torch.compiler.is_dynamo_compiling():
            return
        module = module.__dict__.get("_orig_mod", module)
        claim = self._own_claim()
        if claim and claim.open_forwards and id(module) in self._index.stateful:
            if claim.open_forwards == 1:  # the outermost call's result holds the whole graph
                for tensor in tensors_in(tree_leaves(output)):
                    if tensor.grad_fn:
                        metadata: Any = tensor.grad_fn.metadata
                        claim.graphs.add(metadata.setdefault(id(self), graph.GraphToken()))
            claim.open_forwards -= torch.is_grad_enabled()

    def before_backward(self, roots: list[Tensor], retains: bool) -> None:
        if self._has_run_the_model():
            self._local.retains = retains
            self._current_context()
            self._monitor.before_backward(roots, retains)

    def after_backward(self, error: Exception | None) -> None:
        if not self._has_run_the_model():
            return
        claim = self._own_claim()
        if error:  # here, because a thread pool keeps it from ever reaching `__exit__`
            self._explain(error)
            self._claim = None if claim else self._claim
            return
        self._monitor.after_backward()
        if claim:
            claim.ran_backward = True
            if not self._local.retains:
                claim.graphs.clear()

    def _has_run_the_model(self) -> bool:
        return hasattr(self._local, "earlier_nodes")

    def before_step(
        self, optimizer: Optimizer, closure: hooks.Closure | None
    ) -> hooks.Closure | None:
        if not self._monitor.follows(optimizer):
            return closure
        self._refuse_if_foreign("step an optimizer of")
        return self._monitor.before_step(optimizer, closure)

    def after_step(self, optimizer: Optimizer) -> None:
        if self._monitor.follows(optimizer):
            self._monitor.after_step(optimizer)
            self._steps += 1
            self._local.has_stepped = True
            self._claim = None


def watch(model: nn.Module, *, trace: bool = False, ignore: Collection[str] = ()) -> Watch:
    """Guard a model in a plain script: ``with livetrain.watch(model) as guard: ...``.

    Optimizers are found as they step. Findings go to ``guard.findings`` and to `logging`.
    The script's exceptions pass, with the finding added as a note. A thread owns the model
    from a forward with gradients to its optimizer step; meanwhile another thread's forward
    is reported, and its load or step is refused.

    Parameters
    ----------
    model : nn.Module
        Several networks go in an ``nn.ModuleDict``.
    trace : bool
        Record every op of the thread that enters the block. It is several times slower,
        and names the lines that saved a tensor, wrote it or made a NaN.
    ignore : list of str
        The codes of findings to switch off.
    """
    if not isinstance(model, nn.Module):
        raise BadInput(
            f"watch() takes an nn.Module, not {type(model).__name__}. Put several networks in "
            "an nn.ModuleDict."
        )
    check_codes(ignore)
    stack_of_caller()
    return Watch(model, trace, ignore)
