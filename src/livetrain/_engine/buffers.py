"""Buffers that a forward replaces: with a longer cache, with another buffer, with its batch."""

from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from torch import Tensor, nn

from livetrain._engine.trees import ordinary_copy
from livetrain._integrity import Weights, storage_of


class BufferLayout(NamedTuple):
    """What the values of a model's buffers do not tell about them.

    Attributes
    ----------
    absent : dict
        The buffers that have no values of their own: each is None, or the same as a named one.
    counts : dict
        The whole numbers in the attributes of modules with a cache. One may be that cache's length.
    """

    absent: Mapping[str, str | None]
    counts: Mapping[str, int | None]

    def apply(self, model: nn.Module, weights: Weights) -> None:
        """Make a model ready to take these weights."""
        places, taken = _places_in(model), set[int]()
        for name, (module, key) in places.items():
            if name not in weights:
                continue
            if (buffer := module._buffers[key]) is None:
                beside = next(chain(module.parameters(), model.parameters()), weights[name])
                module._buffers[key] = ordinary_copy(weights[name].to(beside.device))
            elif id(buffer) in taken:
                module._buffers[key] = ordinary_copy(buffer)
            taken.add(id(module._buffers[key]))
        now = {name: module._buffers[key] for name, (module, key) in places.items()}
        for name, same in self.absent.items():
            if name in now and now[name] is not (buffer := now.get(same or "")):
                module, key = places[name]
                module._buffers[key] = buffer
        for name, count in _counts_in(model, self.counts).items():
            if count != self.counts[name]:
                path, _, key = name.rpartition(".")
                setattr(model.get_submodule(path), key, self.counts[name])

    def covers(self, model: nn.Module, weights: Weights) -> set[str]:
        """Name the buffers that `apply` can put back."""
        return {name for name in _places_in(model) if name in weights or name in self.absent}


class Buffers:
    """Remembers a model's buffers as they were given."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        memory = {name: storage_of(x._buffers[key]) for name, (x, key) in _places_in(model).items()}
        self._memory = WeakValueDictionary({n: x for n, x in memory.items() if x is not None})
        attributes = (
            _joined(path, key)
            for path, module in model.named_modules()
            if module._non_persistent_buffers_set  # noqa: SLF001
            or any(buffer is None for buffer in module._buffers.values())
            for key in vars(module)
        )
        self._counts = _counts_in(model, dict.fromkeys(attributes))

    def layout(self) -> BufferLayout:
        names = {id(buffer): name for name, buffer in self._model.named_buffers()}
        same = {
            n: names.get(id(x._buffers[key])) for n, (x, key) in _places_in(self._model).items()
        }
        absent = {name: other for name, other in same.items() if other != name}
        return BufferLayout(absent, _counts_in(self._model, self._counts))

    def to_save(self, layout: BufferLayout) -> dict[str, Any]:
        """A number that has not changed is a setting, and the next program may give another."""
        changed = {name: x for name, x in layout.counts.items() if x != self._counts[name]}
        return {"absent": dict(layout.absent), "counts": changed}

    def from_saved(self, saved: Mapping[str, Any]) -> BufferLayout:
        return BufferLayout(saved.get("absent", {}), self._counts | saved.get("counts", {}))

    def make_writable(self) -> None:
        """Copy the buffers whose memory may be the user's data, as after ``self.last = x``."""
        copies: dict[int, tuple[Tensor, Tensor]] = {}
        for name, (module, key) in _places_in(self._model).items():
            if (buffer := module._buffers[key]) is None or (memory := storage_of(buffer)) is None:
                continue
            if memory is not self._memory.get(name) or 0 in buffer.stride():
                pair = copies.setdefault(id(buffer), (buffer, ordinary_copy(buffer)))
                module._buffers[key] = pair[1]
                self._memory[name] = pair[1].untyped_storage()


def _joined(path: str, key: str) -> str:
    return f"{path}.{key}".lstrip(".")


def _places_in(model: nn.Module) -> dict[str, tuple[nn.Module, str]]:
    modules = model.named_modules()
    return {_joined(path, key): (x, key) for path, x in modules for key in x._buffers.keys()}  # noqa: SIM118


def _counts_in(model: nn.Module, names: Mapping[str, object]) -> dict[str, int | None]:
    """Return those of these attributes that are there, and hold a whole number or None."""
    modules = dict(model.named_modules()) if names else {}
    counts: dict[str, int | None] = {}
    for name in names:
        path, _, key = name.rpartition(".")
        value = vars(modules[path]).get(key, "") if path in modules else ""
        if isinstance(value, Tensor) and not (value.ndim or value.is_meta):
            value = value.item()
        if value is None or type(value) is int:
            counts[name] = value
    return counts
