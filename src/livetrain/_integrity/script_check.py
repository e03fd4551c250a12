"""The guard for a script that knows nothing of it: it finds the models as they run."""

import threading
from collections.abc import Callable, Collection
from itertools import count
from weakref import WeakValueDictionary

from torch import Tensor, nn
from torch.optim import Optimizer

from livetrain._control import Finding, FindingLog
from livetrain._integrity import hooks
from livetrain._integrity.diagnosis import diagnose
from livetrain._integrity.source_lines import running_modules
from livetrain._integrity.step_monitor import StepMonitor

_IDLE_STEPS = 16  # after which a model is let go when another comes, as in a search or in folds
_MAX_MODELS = 64


class _ThreadModels:
    """The models that one thread runs, with their monitor."""

    def __init__(self, log: FindingLog) -> None:
        self.steps = 0
        self._models = nn.ModuleDict()
        self.monitor = StepMonitor(self._models, log, "livetrain.watch(model, trace=True)")
        self._index = self.monitor.context.model_index
        self.monitor.begin()
        self._owners: WeakValueDictionary[int, nn.Module] = WeakValueDictionary()
        self._last_run: dict[int, int] = {}

    def on_forward(self, module: nn.Module) -> None:
        if (owner := self._owners.get(id(module))) is None or id(owner) not in self._last_run:
            owner = self._adopt(module)
        if id(module) in self._index.stateful:
            self._last_run[id(owner)] = self.steps
            self.monitor.on_forward(module)

    def _adopt(self, module: nn.Module) -> nn.Module | None:
        """Take the outermost module that is running for a model, if this one has weights."""
        if next(module.parameters(), None) is None:
            return None
        root = [module, *running_modules()][-1]
        if id(root) not in self._last_run:
            self._add(root)
        self._owners[id(module)] = root
        return root

    def _add(self, root: nn.Module) -> None:
        parts, models = {id(each) for each in root.modules()}, self._models
        for name, model in list(models.items()):
            is_idle = self.steps - self._last_run[id(model)] > _IDLE_STEPS
            if id(model) in parts or is_idle or len(models) > _MAX_MODELS:
                del models[name], self._last_run[id(model)]
        kind = "".join(filter(str.isidentifier, type(root).__name__.split("."))) or "Model"
        names = (f"{kind}_{n}" if n > 1 else kind for n in count(1))
        models[next(name for name in names if not hasattr(models, name))] = root
        self._last_run[id(root)] = self.steps
        self._owners.update(dict.fromkeys(parts, root))
        self._index.refresh()
        self._index.former = {}


class ScriptCheck:
    """Listens to torch from now until `finish`. Each thread's models are checked by themselves.

    ``on_step`` gets the number of optimizer steps so far, and may raise to end the script.
    """

    def __init__(
        self,
        announce: Callable[[Finding], object],
        on_step: Callable[[int], object],
        ignore: Collection[str],
    ) -> None:
        self.steps = self.backwards = 0
        self.log = FindingLog(lambda: (0, self.steps), announce, ignore)
        self._on_step = on_step
        self._local = threading.local()
        self._trainers: list[_ThreadModels] = []
        hooks.attach(self)

    def finish(self, error: BaseException | None) -> None:
        """``error`` is the exception that has ended the script."""
        hooks.detach(self)
        self._trainer.monitor.end()
        if error and (finding := diagnose(error, self._trainer.monitor.context)):
            self.log.report(finding)
        for trainer in () if error else self._trainers:
            trainer.monitor.finish_script()

    @property
    def _trainer(self) -> _ThreadModels:
        if not hasattr(self._local, "trainer"):
            self._local.trainer = _ThreadModels(self.log)
            self._trainers = [*self._trainers[-_MAX_MODELS:], self._local.trainer]
        return self._local.trainer

    def on_forward(self, module: nn.Module) -> None:
        self._trainer.on_forward(module)

    def on_recompute(self, module: nn.Module) -> None:
        pass

    def before_backward(self, roots: list[Tensor], retains: bool) -> None:
        self.backwards += 1
        self._trainer.monitor.before_backward(roots, retains)

    def after_backward(self, error: Exception | None) -> None:
        if error is None:
            self._trainer.monitor.after_backward()

    def before_step(
        self, optimizer: Optimizer, closure: hooks.Closure | None
    ) -> hooks.Closure | None:
        return self._trainer.monitor.before_step(optimizer, closure)

    def after_step(self, optimizer: Optimizer) -> None:
        self._trainer.monitor.after_step(optimizer)
        self._trainer.steps += 1
        self.steps += 1
        self._on_step(self.steps)
