"""Models of ``fully_shard``. The engine holds each rank's own part of them, as plain tensors."""

import copy
import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn

from livetrain._control import BadInput
from livetrain._integrity import is_sharded, own_part, sharded_modules, sharded_parameters
from livetrain._runs.storage import Shard, as_shard, shard_of

_ONLY_FSDP = "Use fully_shard with no tensor parallelism, or run only `livetrain check`."
_HOOKS = (
    "_forward_hooks",
    "_forward_pre_hooks",
    "_state_dict_pre_hooks",
    "_load_state_dict_pre_hooks",
)


def check_sharding(model: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """With tensor parallelism alone, the ranks would not know that they must save together."""
    if (name := next((n for n, x in tensors.items() if is_sharded(x)), "")) and not sharded_modules(
        model
    ):
        raise BadInput(f"{name} is split over the ranks, but not by fully_shard. {_ONLY_FSDP}")


def reshard(model: nn.Module) -> None:
    """Take back the whole weights that a forward with no backward has left. It waits for nobody.

    All ranks must do so at the same point, or only some would gather them again.
    """
    for module in sharded_modules(model):
        module.reshard()


def place_of(tensor: Tensor) -> Shard | None:
    """Return where this rank's part lies: of a ``DTensor``, or of a copy of one."""
    return _place(tensor._spec) if is_sharded(tensor) else shard_of(tensor)  # type: ignore[attr-defined]


def whole_size(tensor: Tensor) -> int:
    """Count its values on all ranks together."""
    return math.prod((shard_of(tensor) or tensor).shape)


@lru_cache(4096)
def _place(spec: Any) -> Shard:
    from torch.distributed.tensor import Replicate
    from torch.distributed.tensor import Shard as Split
    from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

    if odd := [each for each in spec.placements if type(each) not in (Replicate, Split)]:
        raise BadInput(f"A weight is placed as {odd[0]}, which is no plain shard. {_ONLY_FSDP}")
    with torch.device("cpu"):
        _, start = compute_local_shape_and_global_offset(spec.shape, spec.mesh, spec.placements)
    split = tuple(getattr(each, "dim", None) for each in spec.placements)
    return Shard(tuple(spec.shape), tuple(map(int, start)), split)


class Parts(set[tuple[Shard, tuple[int, ...]]]):
    """The places and the sizes of this rank's parts."""

    def note(self, weights: Iterable[Tensor]) -> None:
        self.update((place, tuple(x.shape)) for x in weights if (place := shard_of(x)))

    def find(self, saved: Shard) -> tuple[Shard, tuple[int, ...]] | None:
        """Return its part of a saved tensor, which is that of a weight of the same shape."""
        alike = [each for each in list(self) if each[0].shape == saved.shape]
        return min(alike, key=lambda each: each[0].split != saved.split, default=None)


def fitted(saved: Tensor, live: Tensor) -> Tensor:
    """Return what this rank holds of a tensor that may have been saved whole."""
    if not (place := place_of(live)) or shard_of(saved) or saved.shape != place.shape:
        return saved
    spans = zip(place.start, own_part(live).shape, strict=True)
    return as_shard(saved[tuple(slice(start, start + n) for start, n in spans)], place)


def like(saved: Any, live: Any) -> Any:
    """Make a ``DTensor`` of a saved part, if that belongs to one."""
    if not (
        isinstance(saved, Tensor) and is_sharded(live) and shard_of(saved := fitted(saved, live))
    ):
        return saved
    own = saved.to(live.device, copy=True)
    options = {"shape": live.shape, "stride": live.stride(), "run_check": False}
    return type(live).from_local(own, live.device_mesh, live.placements, **options)


def set_unsynced_gradients(model: nn.Module, saved: Mapping[int, Tensor]) -> None:
    for number, each in enumerate(sharded_parameters(model)):
        if hasattr(each, "_unsharded_param"):
            each._unsharded_param.grad = None
        own = saved[number].to(each.device, copy=True) if number in saved else None
        each.unsharded_accumulated_grad = own


def without_sharding(model: nn.Module) -> nn.Module:
    """Return a shallow copy whose modules have their own classes, and empty plain weights."""
    sharded, made = sharded_modules(model), dict[int, Any]()

    def twin(part: Any) -> Any:
        if id(part) in made or not (isinstance(part, nn.Module) or is_sharded(part)):
            return made.get(id(part), part)
        if is_sharded(part):
            empty = torch.empty(0, dtype=part.dtype, device=part.device)
            return made.setdefault(id(part), nn.Parameter(empty, part.requires_grad))
        kind: Any = type(part).__bases__[1] if part in sharded else type(part)
        new = made[id(part)] = object.__new__(kind)
        vars(new).update((k, twin(x)) for k, x in vars(part).items() if "composable_api" not in k)
        for table in "_modules", "_parameters":
            vars(new)[table] = {name: twin(each) for name, each in vars(part)[table].items()}
        for table in _HOOKS:
            hooks = vars(new)[table] = copy.copy(vars(part)[table])
            for key in [key for key, hook in hooks.items() if _is_of_fsdp(hook)]:
                del hooks[key]
        return new

    return twin(model) if sharded else model


def _is_of_fsdp(hook: Any) -> bool:
    function = getattr(hook, "hook", getattr(hook, "func", hook))  # torch wraps some
    return getattr(function, "__module__", "").startswith("torch.distributed")
