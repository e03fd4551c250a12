"""The guard for a plain script: `watch`, and the commands that run one."""

import threading
import traceback
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, ExitStack
from functools import partial, wraps
from types import FrameType
from typing import Any, Self, TypeVar, cast

from torch import Tensor, nn
from torch.optim import Optimizer

from livetrain._control import (
    BadInput,
    Finding,
    FindingLog,
    LayerFigures,
    LivetrainError,
    Samples,
    Severity,
    WrongState,
    after_fork,
    check_codes,
)
from livetrain._integrity.checks.leaks import PREVIEW_THREAD, PreviewMonitor
from livetrain._integrity.diagnosis import diagnose, plain_exception
from livetrain._integrity.guard import Guard
from livetrain._integrity.hooks import Closure
from livetrain._integrity.loss_hooks import LossCall
from livetrain._integrity.model_index import ModelIndex
from livetrain._integrity.scripts import hooks
from livetrain._integrity.scripts.models import FoundModels, GivenModel
from livetrain._integrity.scripts.ownership import SharedModel
from livetrain._integrity.scripts.progress import Follower
from livetrain._integrity.scripts.training import ThreadGuard
from livetrain._integrity.sites import is_users, sites, stack_here, stack_of_caller
from livetrain._integrity.tensors import Weights

_MAX_THREADS = 64

Hook = TypeVar("Hook", bound=Callable[..., Any])


def _sparing_the_script(method: Hook) -> Hook:
    """Report a failure of the guard's own, in place of raising it in the script."""

    @wraps(method)
    def spare(self: "ScriptGuard", *args: Any) -> Any:
        try:
            return method(self, *args)
        except LivetrainError:
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            if any(is_users(frame.filename) for frame in frames):  # as from a signal's handler
                raise
            self.log.report(_failed(error))
            return None

    return cast(Hook, spare)


def _failed(error: Exception) -> Finding:
    return Finding(
        code="check-off",
        severity=Severity.INFO,
        message=f"livetrain could not follow a call ({error!r:.200}), so checks and curves may "
        "lack that step. Training is not affected.",
        hint="Please report this, with the line that is named here.",
        sites=sites(call=stack_here()),
    )


class ScriptGuard(Guard):
    """Gives each of a script's threads a guard, from `start` until `finish`.

    With a ``model`` it guards that one, and refuses what another thread would write to it. With
    none it finds the models, and changes nothing that the script does.

    Attributes
    ----------
    followed : ThreadGuard or None
        The first that has trained, or after its thread has ended the next. The ``follower`` is told
        of that one, and it is the one that a worker's calls are about.
    """

    def __init__(
        self,
        log: FindingLog,
        model: nn.Module | None = None,
        follower: Follower | None = None,
        *,
        trace: bool = False,
        trace_option: str = "trace=True",
        epoch_steps: int | None = None,
    ) -> None:
        self.log, self.threads = log, list[ThreadGuard]()
        self.followed: ThreadGuard | None = None
        self._model, self._follower = model, follower or Follower()
        self._trace, self._trace_option, self._epoch_steps = trace, trace_option, epoch_steps
        self._local, self._lock, self._exit = threading.local(), threading.Lock(), ExitStack()

    @property
    def updates(self) -> int:
        return sum(each.updates for each in self.threads)

    @property
    def is_in_step_here(self) -> bool:
        """Whether the calling thread has begun a step, and not ended it."""
        guard = getattr(self._local, "guard", None)
        return bool(guard and guard.progress.is_in_step and self.followed in (None, guard))

    def start(self) -> None:
        share = partial(SharedModel, log=self.log, refuses=self._model is not None)
        self._models = FoundModels(share) if self._model is None else GivenModel(share(self._model))
        self._owner = threading.current_thread()
        hooks.attach(self)
        self._here()

    def leave_forked_children_alone(self) -> None:
        after_fork(lambda: hooks.detach(self))

    def finish(self, error: BaseException | None, *, is_complete: bool) -> None:
        """``error`` is the exception that has ended the script. The follower may still block."""
        hooks.detach(self)
        self._exit.close()
        for model in self._models.all:
            model.close()
        if own := getattr(self._local, "guard", None):
            own.monitor.end()
        if error:
            self._note_on(error)
        for guard in self.threads:
            guard.finish(is_complete=is_complete)

    # What a worker asks

    @property
    def layers(self) -> Mapping[str, LayerFigures]:
        return self.followed.layers if self.followed else {}

    @property
    def samples(self) -> Samples:
        return self.followed.samples if self.followed else Samples()

    def previewing(self, replica: nn.Module, weights: Weights) -> AbstractContextManager[None]:
        index = self.followed.monitor.context.model_index if self.followed else None
        return PreviewMonitor(index or ModelIndex(nn.Module()), self.log).watching(replica, weights)

    def release_model(self) -> None:
        if self.followed:
            self.followed.release_model()

    def accept(self, change: str) -> None:
        if self.followed and change:
            self.followed.accept(change)

    def note(self, event: str) -> None:
        if self.followed:
            self.followed.note(event)

    def explain(self, error: BaseException, replay: Callable[[], object] | None) -> Finding:
        return vars(error).get("_livetrain_finding", {}).get(id(self)) or plain_exception(error)

    # What torch tells, on any thread

    @_sparing_the_script
    def on_forward(self, module: nn.Module, args: tuple[Any, ...]) -> None:
        if (guard := self._here()) and (model := self._models.running(module)):
            guard.on_forward(model, module, args)

    @_sparing_the_script
    def after_forward(self, module: nn.Module, output: object) -> None:
        if (guard := self._here()) and (model := self._models.known(module)):
            guard.after_forward(model, module, output)

    @_sparing_the_script
    def on_recompute(self, module: nn.Module) -> None:
        if guard := self._here():
            guard.monitor.on_recompute(module)

    @_sparing_the_script
    def before_backward(self, roots: list[Tensor], retains: bool, gradient: Any) -> None:
        if guard := self._here():
            guard.before_backward(roots, retains, gradient)

    @_sparing_the_script
    def after_backward(self, error: Exception | None) -> None:
        if guard := self._here():
            if error:  # here, because a thread pool keeps it from ever ending the script
                self._note_on(error)
            guard.after_backward(error)

    @_sparing_the_script
    def before_step(self, optimizer: Optimizer, closure: Closure | None) -> Closure | None:
        return guard.before_step(optimizer, closure) if (guard := self._here()) else closure

    @_sparing_the_script
    def after_step(self, optimizer: Optimizer) -> None:
        if guard := self._here():
            guard.after_step(optimizer)

    @_sparing_the_script
    def before_fetch(self, iterator: Any) -> None:
        if guard := self._here():
            guard.before_fetch(iterator)

    @_sparing_the_script
    def after_fetch(self, iterator: Any, batch: Any) -> None:
        if guard := self._here():
            guard.progress.after_fetch(iterator, batch)

    @_sparing_the_script
    def on_exhausted(self, iterator: Any) -> None:
        if guard := self._here():
            guard.progress.on_exhausted(iterator)

    @_sparing_the_script
    def on_loss(self, call: LossCall) -> None:
        if guard := getattr(self._local, "guard", None):
            guard.on_loss(call)

    @_sparing_the_script
    def on_read(self, tensor: Tensor, value: Any, caller: FrameType) -> None:
        if guard := getattr(self._local, "guard", None):
            guard.on_read(tensor, value, caller)

    def on_scaler_update(self) -> None:
        if guard := self._here():
            guard.on_scaler_update()

    def _here(self) -> ThreadGuard | None:
        """Return this thread's guard. A worker's previews need none."""
        try:
            return self._local.guard
        except AttributeError:
            is_preview = threading.current_thread().name == PREVIEW_THREAD
            self._local.guard = None if is_preview else self._new_guard()
            return self._local.guard

    def _new_guard(self) -> ThreadGuard:
        is_owner = threading.current_thread() is self._owner
        guard = ThreadGuard(
            self._models,
            self.log,
            self._trace_option,
            trace=self._trace and is_owner,
            epoch_steps=self._epoch_steps,
            follower_for=self._follower_for,
        )
        with self._lock:
            idle = [x for x in self.threads if not (x.has_trained or x.thread.is_alive())]
            self.threads = [*(x for x in self.threads[-_MAX_THREADS:] if x not in idle), guard]
        if is_owner or self._model is None:  # nothing may stay on a thread that outlives a watch
            guard.monitor.begin()
        if is_owner:
            self._exit.enter_context(guard.monitor.observing())
        return guard

    def _follower_for(self, guard: ThreadGuard) -> Follower:
        with self._lock:
            if not (self.followed and self.followed.thread.is_alive()):
                self.followed = guard
        return self._follower if self.followed is guard else Follower()

    def _note_on(self, error: BaseException) -> None:
        known, guard = vars(error).get("_livetrain_finding", {}), self._here()
        if guard and id(self) not in known and (found := diagnose(error, guard.monitor.context)):
            finding = self.log.report(found)
            vars(error)["_livetrain_finding"] = known | {id(self): finding}
            if self._model is not None:
                error.add_note(str(finding))


class Watch:
    """The guard around a ``with`` block; see `watch`."""

    def __init__(self, model: nn.Module, trace: bool, ignore: Collection[str]) -> None:
        log = FindingLog(lambda: (0, self._guard.updates), ignore=ignore)
        self._guard: ScriptGuard = ScriptGuard(log, model, trace=trace)
        self._is_used = False

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The findings so far. Any thread; never blocks."""
        return self._guard.log.findings

    @property
    def layers(self) -> Mapping[str, LayerFigures]:
        """Each layer's latest figures, as `TrainingWorker.layers` has them."""
        return self._guard.layers

    @property
    def samples(self) -> Samples:
        """What the model was given, as `TrainingWorker.samples` has it."""
        return self._guard.samples

    def __enter__(self) -> Self:
        if self._is_used:
            raise WrongState("A watch is used once. Call livetrain.watch(model) again.")
        self._is_used = True
        self._guard.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._guard.finish(error, is_complete=error is None)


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
