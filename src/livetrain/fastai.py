"""A callback that gives fastai's ``Learner.fit`` the barrier, previews, curves and guard."""

from collections.abc import Callable, Mapping
from typing import Any

from fastai.callback.core import Callback, CancelFitException
from torch import nn
from torch.optim import Optimizer

from livetrain._control import Boundary
from livetrain._engine import FrameworkAdapter, TrainingWorker

__all__ = ["LiveCallback"]


class LiveCallback(Callback):
    """Makes ``Learner.fit`` a `TrainingWorker`, whose training thread is the one that calls it.

    Parameters
    ----------
    model : nn.Module
        The learner's model.
    **options
        ``predict``, ``replica``, ``guard``, ``run_dir``, ``best``, ``keep``, ``settings`` and
        ``loggers``, as for `TrainingWorker.from_loop`.
    """

    order = 1000  # last: after the recorder, and after whatever may still cancel a step

    def __init__(self, model: nn.Module, **options: Any) -> None:
        self._adapter = FrameworkAdapter(model, options)

    @property
    def worker(self) -> TrainingWorker:
        """The worker of the coming or the latest fit. Any thread."""
        return self._adapter.worker

    def before_fit(self) -> None:
        """Listen for exceptions, for which fastai has no event and skips ``after_fit``."""
        self._has_entered = False
        self._usual_events = self.learn._with_events
        self.learn._with_events = self._watch_events

    def before_train(self) -> None:
        """Hand the calling thread to the worker. Predicting, too, comes by ``before_fit``."""
        learn = self.learn
        if self._has_entered or hasattr(learn, "lr_finder"):  # which diverges on purpose
            return
        self._has_entered = True
        inner = getattr(learn.opt, "opt", None)
        self._optimizer = inner if isinstance(inner, Optimizer) else _OptimizerView(learn.opt)
        if not self._adapter.begin_fit(learn.model, [self._optimizer], learn.n_epoch - learn.epoch):
            raise CancelFitException

    def before_step(self) -> None:
        """Show the guard the gradients that are about to be applied."""
        if self._adapter.worker.is_fitting and isinstance(self._optimizer, _OptimizerView):
            self._optimizer.step()

    def after_batch(self) -> None:
        """End a step."""
        if self._adapter.worker.is_fitting and self.learn.training:
            self._reach("step", {"loss": self.learn.loss})

    def after_epoch(self) -> None:
        """End an epoch."""
        if self._adapter.worker.is_fitting:
            recorder = self.learn.recorder
            logged = zip(recorder.metric_names[1:], recorder.values[-1], strict=False)
            scores = {n.removeprefix("valid_"): x for n, x in logged if not n.startswith("train_")}
            self._reach("epoch", scores)

    def after_fit(self) -> None:
        """Finish the worker."""
        self._leave(None)

    def _reach(self, boundary: Boundary, values: Mapping[str, Any]) -> None:
        if not self._adapter.worker.reach(boundary, values):
            raise CancelFitException

    def _watch_events(self, function: Callable[[], None], event: str, *rest: Any) -> None:
        try:
            self._usual_events(function, event, *rest)
        except BaseException as error:
            if event == "epoch" and not isinstance(error, CancelFitException):
                self._leave(error)
            raise

    def _leave(self, error: BaseException | None) -> None:
        self.learn.__dict__.pop("_with_events", None)
        self._adapter.worker.end_fit(error)


class _OptimizerView(Optimizer):
    """Shows one of fastai's own optimizers as a torch optimizer, whose hooks the guard needs."""

    def __init__(self, optimizer: Any) -> None:
        self._original = optimizer
        super().__init__([{"params": list(each)} for each in optimizer.param_lists], {})
        self.param_groups = [
            _ParameterGroup(optimizer, index, group)
            for index, group in enumerate(self.param_groups)
        ]

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Run the hooks; fastai takes the step itself."""

    def state_dict(self) -> dict[str, Any]:
        saved = self._original.state_dict()
        return {"state": list(saved["state"]), "hypers": list(saved["hypers"])}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        hypers = type(self._original.hypers)(state_dict["hypers"])
        self._original.load_state_dict(state_dict | {"hypers": hypers})


class _ParameterGroup(dict[str, Any]):
    """A parameter group that reads and writes its learning rate in fastai's optimizer."""

    def __init__(self, optimizer: Any, index: int, group: Mapping[str, Any]) -> None:
        super().__init__(group)
        self._optimizer, self._index = optimizer, index

    def __missing__(self, key: str) -> Any:
        return self._optimizer.hypers[self._index][key]

    def get(self, key: str, default: Any = None) -> Any:
        return super().get(key, self._optimizer.hypers[self._index].get(key, default))

    def __setitem__(self, key: str, value: Any) -> None:
        if key in self._optimizer.hypers[self._index]:
            self._optimizer.hypers[self._index][key] = value
        else:
            super().__setitem__(key, value)
