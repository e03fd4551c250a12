"""Telling a worker's training thread from all others, and watching those others."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import get_ident

from torch import Tensor, nn
from torch.optim import Optimizer

from livetrain._control import FindingLog, weakly
from livetrain._integrity import access, hooks
from livetrain._integrity.leaks import PreviewWatch
from livetrain._integrity.monitor import Monitor
from livetrain._integrity.sites import Trail, trail_here
from livetrain._integrity.tensors import Weights

_LOOK = "Use worker.preview(x), which runs on a snapshot, or `with worker.paused():`."
_WRITE = "It was refused. Do it inside `with worker.paused(edit=True):`."


class Sentry:
    """Listens to torch for one worker. The training thread's calls go on to the monitor.

    Parameters
    ----------
    is_training : callable
        Whether the training thread has the model at this moment.
    note : callable
        Hears of each change to the weights that could explain a spike in the loss.
    """

    def __init__(
        self,
        monitor: Monitor,
        log: FindingLog,
        is_training: Callable[[], bool],
        note: Callable[[str], None],
    ) -> None:
        self._monitor = monitor
        self._evidence = monitor.evidence
        self._anatomy = monitor.evidence.anatomy
        self._log = log
        self._is_training = is_training
        self._note = note
        self._trainer: int | None = None
        self._owner = ""
        self._preview: tuple[threading.Thread, PreviewWatch] | None = None
        self._load_hook = hooks.LoadHook(weakly(self._on_load))
        self._arming = threading.Lock()
        self._armed = 0
        self.seal()

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Span the run, on the training thread."""
        self._trainer, self._owner = get_ident(), threading.current_thread().name
        try:
            with self._listening():
                yield
        finally:
            self._trainer = None  # a later thread may get the same number

    @contextmanager
    def previewing(self, replica: nn.Module, weights: Weights) -> Iterator[None]:
        watch = PreviewWatch(self._anatomy, self._log)
        self._preview = threading.current_thread(), watch
        try:
            with self._listening(), watch.watching(replica, weights):
                yield
        finally:
            self._preview = None

    def check_untouched(self, changed: list[str]) -> None:
        if changed:
            self._log.report(access.weights_changed(changed, "during a pause", self._loaded_at))
            self._note("the weights changed during a pause")
            self.reindex()
        if switched := self._seal.switched():
            self._log.report(access.modes_changed(switched))
        self.seal()

    def reindex(self) -> None:
        self._anatomy.refresh()
        with self._arming:
            if self._armed:
                self._load_hook.place_on(self._anatomy.stateful.values())

    def seal(self) -> None:
        self._seal = access.Seal(self._anatomy)
        self._sealed_at = self._evidence.tracer.now() if self._evidence.tracer else 0
        self._ran_since_seal = False
        self._loaded_at: Trail = ()

    def check_seal(self) -> None:
        """Report writes since the seal, a span in which the user's training code did not run."""
        if not self._ran_since_seal:  # the data may run the model, to make pseudo-labels
            written, switched = self._seal.written(), self._seal.switched()
            if written:
                self._log.report(access.weights_changed(written, "from another thread"))
                self._note("another thread changed the weights")
            if switched:
                self._log.report(access.modes_changed(switched))
            if not written and not switched:
                return
        self.seal()

    def close_span(self) -> None:
        """End a span of the user's code. Only the tracer can tell whose its writes were."""
        if tracer := self._evidence.tracer:
            foreign = [
                name
                for name in self._seal.written()
                if not any(
                    write.call.index > self._sealed_at
                    for write in tracer.writes_to(self._anatomy.parameters[name])
                )
            ]
            if foreign:
                self._log.report(access.weights_changed(foreign, "from another thread"))
        self.seal()

    # torch's side: any thread

    @contextmanager
    def _listening(self) -> Iterator[None]:
        with self._arming:
            self._armed += 1
            if self._armed == 1:
                hooks.attach(self)
                self._load_hook.place_on(self._anatomy.stateful.values())
        try:
            yield
        finally:
            with self._arming:
                self._armed -= 1
                if not self._armed:
                    hooks.detach(self)
                    self._load_hook.remove()

    def on_forward(self, module: nn.Module) -> None:
        if id(module) not in self._anatomy.stateful:
            return
        if get_ident() == self._trainer:
            self._ran_since_seal = True
            self._monitor.on_forward(module)
        elif not self._watch_here() and self._is_training():
            access.report_foreign_forward(self._log, self._anatomy, self._owner, _LOOK)

    def on_recompute(self, module: nn.Module) -> None:
        if id(module) in self._anatomy.stateful:
            self._monitor.on_recompute(module)

    def before_backward(self, roots: list[Tensor], retains: bool) -> None:
        if get_ident() == self._trainer:
            self._monitor.before_backward(roots, retains)

    def after_backward(self, error: Exception | None) -> None:
        if get_ident() == self._trainer and error is None:
            self._monitor.after_backward()

    def before_step(
        self, optimizer: Optimizer, closure: hooks.Closure | None
    ) -> hooks.Closure | None:
        if not self._monitor.follows(optimizer):
            return closure
        if get_ident() != self._trainer:
            self._on_write("step an optimizer of")
            return closure
        if self._evidence.tracer:
            self.close_span()
        return self._monitor.before_step(optimizer, closure)

    def after_step(self, optimizer: Optimizer) -> None:
        if get_ident() == self._trainer:
            self._monitor.after_step(optimizer)
            if self._evidence.tracer:
                self.seal()

    def _on_load(self) -> None:
        if get_ident() == self._trainer:
            self._loaded_at, self._ran_since_seal = trail_here(), True
            self._note("load_state_dict replaced the weights")
        else:
            self._on_write("load weights into")

    def _on_write(self, action: str) -> None:
        if watch := self._watch_here():
            raise watch.refuse(f"{action} the live model")
        if self._is_training():
            raise access.refuse(self._log, f"tried to {action}", self._owner, _WRITE)
        self._loaded_at = trail_here()

    def _watch_here(self) -> PreviewWatch | None:
        preview = self._preview
        return preview[1] if preview and preview[0] is threading.current_thread() else None
