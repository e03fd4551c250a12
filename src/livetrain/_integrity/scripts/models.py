"""Which modules of a script are its models."""

import threading
from collections.abc import Callable, Iterable
from itertools import count

from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary

from livetrain._integrity.hooks import uncompiled
from livetrain._integrity.model_index import ModelIndex
from livetrain._integrity.scripts.ownership import SharedModel
from livetrain._integrity.source_lines import all_instances, running_modules
from livetrain._integrity.subclasses import sharded_modules

_IDLE_STEPS = 16  # after which a model is let go, unless it is trained and no other comes
_MAX_MODELS = 64
_MAX_SEARCHES = 8  # of all the program's objects


class ModelGroup(nn.ModuleDict):
    """Several models, each by the name of its class. The script knows nothing of it."""

    def add(self, model: nn.Module) -> None:
        kind = "".join(filter(str.isidentifier, type(model).__name__.split("."))) or "Model"
        names = (f"{kind}_{n}" if n > 1 else kind for n in count(1))
        self[next(name for name in names if not hasattr(self, name))] = model


class Tensors(nn.Module):
    """Stands for a model that is only some tensors."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        super().__init__()
        self._parameters.update({str(n): each for n, each in enumerate(tensors)})  # type: ignore[misc]


class GivenModel:
    """The one model that the user has named."""

    are_found = has_seen_ddp = False

    def __init__(self, model: SharedModel) -> None:
        self.all = [model]

    def root_for_a_thread(self) -> nn.Module:
        return self.all[0].root

    def running(self, module: nn.Module) -> SharedModel | None:
        """Return the model of which a module with weights is a part."""
        return self.all[0] if id(module) in self.all[0].index.stateful else None

    known = running

    def holding(self, weights: Iterable[Tensor]) -> list[SharedModel]:
        """Return the models that have any of these weights."""
        return self.all if any(map(self.all[0].index.has, weights)) else []


class FoundModels:
    """Takes the outermost module that runs, or that holds a trained weight, for a model.

    It has the methods of `GivenModel`, for any thread. ``share`` wraps each new model.

    Attributes
    ----------
    steps : int
        The clock by which models grow idle.
    has_seen_ddp : bool
        Or a model of ``fully_shard``.
    """

    are_found = True

    def __init__(self, share: Callable[[nn.Module], SharedModel]) -> None:
        self.all: list[SharedModel] = []
        self.steps, self.has_seen_ddp = 0, False
        self._share, self._searches = share, 0
        self._sought = WeakIdKeyDictionary()
        self._by_part: dict[int, SharedModel] = {}
        self._lock = threading.Lock()

    def root_for_a_thread(self) -> nn.Module:
        return ModelGroup()

    def running(self, module: nn.Module) -> SharedModel | None:
        if model := self._by_part.get(id(module)):
            model.last_run = self.steps
            return model
        if next(module.parameters(), None) is None or self._unwrapped(module) is not module:
            return None
        root = self._unwrapped([module, *running_modules()][-1])
        model = self._by_part.get(id(root)) or self._add(root)
        if id(module) not in model.index.stateful:  # it is new, or hidden in a plain list
            model.adopt(module)
        self._by_part[id(module)] = model
        return model

    def known(self, module: nn.Module) -> SharedModel | None:
        """Like `running`, but it finds no new model."""
        return self._by_part.get(id(module))

    def holding(self, weights: Iterable[Tensor]) -> list[SharedModel]:
        weights = list(weights)
        new = (x for x in weights if x.requires_grad and x not in self._sought)
        strays = [x for x in new if not any(model.index.has(x) for model in self.all)]
        if strays and self._searches < _MAX_SEARCHES:
            self._sought.update(dict.fromkeys(strays))
            self._searches += 1
            for root in _owners_of(strays) or [Tensors(strays)] * (not self._can_learn()):
                if id(root := self._unwrapped(root)) in self._by_part:
                    self._by_part[id(root)].adopt(root)  # it has got new layers
                else:
                    self._add(root)
        return [model for model in self.all if any(map(model.index.has, weights))]

    def idle(self) -> list[SharedModel]:
        return [model for model in self.all if self.steps - model.last_run > _IDLE_STEPS]

    def let_go(self, models: list[SharedModel]) -> None:
        """The script may have deleted them to get their memory. If not, they are found again."""
        with self._lock:
            self._set([model for model in self.all if model not in models])

    def _add(self, root: nn.Module) -> SharedModel:
        parts, idle = {id(each) for each in root.modules()}, self.idle()
        with self._lock:
            kept = [x for x in self.all[-_MAX_MODELS:] if id(x.root) not in parts and x not in idle]
            self._set([*kept, new := self._share(root)])
            new.last_run = self.steps
        return new

    def _set(self, models: list[SharedModel]) -> None:
        for model in set(self.all) - set(models):
            model.close()
        self.all = models
        self._by_part = {part: model for model in models for part in model.index.stateful}

    def _can_learn(self) -> bool:
        return any(p.requires_grad for model in self.all for p in model.index.parameters.values())

    def _unwrapped(self, module: nn.Module) -> nn.Module:
        """Take wrappers off, so that the weights have the names that the script's class has."""
        if isinstance(module, DistributedDataParallel | nn.DataParallel):
            self.has_seen_ddp |= isinstance(module, DistributedDataParallel)
            return self._unwrapped(module.module)
        self.has_seen_ddp |= bool(sharded_modules(module))
        inner = uncompiled(module)
        return module if inner is module else self._unwrapped(inner)


class UsedModels(list[SharedModel]):
    """The models that have run on one thread. ``index`` is that of its ``root_for_a_thread``."""

    def __init__(self, models: GivenModel | FoundModels, index: ModelIndex) -> None:
        super().__init__([] if models.are_found else models.all)
        self._found, self._index = models if isinstance(models, FoundModels) else None, index

    def add(self, model: SharedModel) -> bool:
        """Return whether it is new."""
        if is_new := bool(self._found) and model not in self:
            self.append(model)
            self._regroup()
        return is_new

    def end_step(self, optimizers: list[Optimizer]) -> None:
        if self._found:
            self._found.steps += 1
            self.let_go(self._found.idle() if optimizers else [], optimizers)

    def let_go(self, models: list[SharedModel], optimizers: list[Optimizer]) -> None:
        """Release each of these models that no optimizer trains."""
        spare = [x for x in models if not any(map(x.index.is_trained_by, optimizers))]
        if spare and self._found:
            self._found.let_go(spare)
            self._regroup()

    def _regroup(self) -> None:
        assert self._found
        group = self._index.model
        assert isinstance(group, ModelGroup)
        self[:] = [each for each in self if each in self._found.all]
        roots = [each.root for each in self]
        for name in [name for name, root in group.items() if root not in roots]:
            del group[name]
        for root in (each for each in roots if each not in list(group.values())):
            group.add(root)
        self._index.refresh()
        self._index.former = {}


def _owners_of(weights: list[Tensor]) -> list[nn.Module]:
    """Search for modules that have not run, or whose ``forward`` the script calls directly."""
    wanted = set(map(id, weights))
    built = (x for x in all_instances(nn.Module) if "_modules" in vars(x))
    owners = [
        module
        for module in built
        if not isinstance(module, ModelGroup)
        and not wanted.isdisjoint(map(id, module.parameters()))
    ]
    inner = {id(child) for module in owners for child in module.children()}
    return [module for module in owners if id(module) not in inner]
