"""Buffers that a forward changes, such as a cache, and the numbers that go with them."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from torch import Tensor, UntypedStorage, nn

from livetrain._engine.trees import ordinary_copy
from livetrain._integrity import Weights, storage_of

Places = dict[str, tuple[nn.Module, str]]
_OF_ANY_MODULE = frozenset(vars(nn.Module()))


class BufferLayout(NamedTuple):
    """What the values of a model's buffers do not tell about them.

    Attributes
    ----------
    absent : dict
        The buffers that have no values of their own: each is None, or the same as a named one.
    counts : dict
        The whole numbers in the attributes of modules that change a buffer, as a queue's pointer.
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
        for name in self.absent.keys() & places.keys():
            (module, key), other = places[name], places.get(self.absent[name] or "")
            module._buffers[key] = other[0]._buffers[other[1]] if other else None
        for name, count in _counts_in(model, self.counts).items():
            if count != (wanted := self.counts[name]):
                module = model.get_submodule(_path_of(name))
                value = getattr(module, key := name.rpartition(".")[2])
                is_tensor = isinstance(value, Tensor) and wanted is not None
                setattr(module, key, value.new_tensor(wanted) if is_tensor else wanted)

    def covers(self, model: nn.Module, weights: Weights) -> set[str]:
        """Name the buffers that `apply` can put back."""
        return {name for name in _places_in(model) if name in weights or name in self.absent}


class Buffers:
    """Remembers a model's buffers as they were given, and so knows which have changed."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._changing = frozenset[str]()  # the modules that have ever done that
        self._plain = {path for path, module in model.named_modules() if _is_plain(module)}
        self._versions = self._versions_in(_places_in(model))
        self._own = WeakValueDictionary[str, Tensor | UntypedStorage]()
        for name, (module, key) in _places_in(model).items():
            if (buffer := module._buffers[key]) is not None:
                memory = storage_of(buffer)  # a lazy one has none yet
                self._own[name] = buffer if memory is None else memory
        attributes = (
            _joined(path, key)
            for path, module in model.named_modules()
            if path in self._plain
            or module._non_persistent_buffers_set  # noqa: SLF001
            or any(buffer is None for buffer in module._buffers.values())
            for key in vars(module)
        )
        self._counts = _counts_in(model, attributes)

    def take_layout(self) -> BufferLayout:
        """Note which modules have changed a buffer by now, and return the present layout."""
        places, names = _places_in(self._model), {id(x): n for n, x in self._model.named_buffers()}
        same = {name: names.get(id(module._buffers[key])) for name, (module, key) in places.items()}
        self._note_changes(places)
        absent = {name: other for name, other in same.items() if other != name}
        return BufferLayout(absent, _counts_in(self._model, self._first_counts()))

    def to_save(self, layout: BufferLayout) -> dict[str, Any]:
        """A number that has not changed is a setting, and the next program may give another."""
        changed = {name: x for name, x in layout.counts.items() if x != self._counts[name]}
        return {"absent": dict(layout.absent), "counts": changed}

    def from_saved(self, saved: Mapping[str, Any]) -> BufferLayout:
        return BufferLayout(saved.get("absent", {}), self._first_counts() | saved.get("counts", {}))

    def restore(self, saved: Mapping[str, Any], weights: Weights) -> None:
        """Make the model ready to take a checkpoint's weights in place."""
        self._changing |= set(map(_path_of, saved.get("counts", ())))
        self.make_writable()
        self.from_saved(saved).apply(self._model, weights)

    def make_writable(self) -> None:
        """Copy the buffers whose memory may be the user's data, as after ``self.last = x``."""
        places = _places_in(self._model)
        replaced = self._note_changes(places)
        for name, (module, key) in places.items():
            is_dense = storage_of(buffer := module._buffers[key]) is not None
            if buffer is not None and is_dense and (name in replaced or 0 in buffer.stride()):
                module._buffers[key] = copy = ordinary_copy(buffer)
                self._own[name] = copy.untyped_storage()

    def _note_changes(self, places: Places) -> set[str]:
        """Return the buffers that are not in their own memory now."""

        def is_own(name: str, buffer: Tensor | None) -> bool:
            own = self._own.get(name)
            return buffer is None or (
                own is not None and (own is buffer or own is storage_of(buffer))
            )

        replaced = {name for name, (x, key) in places.items() if not is_own(name, x._buffers[key])}
        written = dict(self._versions_in(places).items() - self._versions.items())
        self._changing |= set(map(_path_of, replaced | written.keys()))
        return replaced

    def _versions_in(self, places: Places) -> dict[str, int]:
        """Return how often each buffer of a plain module has been written in place."""
        own = {n: x._buffers[key] for n, (x, key) in places.items() if _path_of(n) in self._plain}
        return {
            name: buffer._version
            for name, buffer in own.items()
            if buffer is not None and not (nn.parameter.is_lazy(buffer) or buffer.is_inference())
        }

    def _first_counts(self) -> dict[str, int | None]:
        return {name: x for name, x in self._counts.items() if _path_of(name) in self._changing}


def _path_of(name: str) -> str:
    return name.rpartition(".")[0]


def _joined(path: str, key: str) -> str:
    return f"{path}.{key}".lstrip(".")


def _places_in(model: nn.Module) -> Places:
    modules = model.named_modules()
    return {_joined(path, key): (x, key) for path, x in modules for key in x._buffers.keys()}  # noqa: SIM118


def _is_plain(module: nn.Module) -> bool:
    """Whether a module of the user's has buffers, and beside them only numbers and text.

    In any other, a number may go with a cache that is no buffer, and must then stay with that.
    """
    if not module._buffers or type(module).__module__.startswith("torch."):
        return False
    own = (value for key, value in vars(module).items() if key not in _OF_ANY_MODULE)
    return all(isinstance(value, int | float | str) for value in own)


def _counts_in(model: nn.Module, names: Iterable[str]) -> dict[str, int | None]:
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
