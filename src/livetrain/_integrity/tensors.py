"""Questions about tensors that hold for every dtype, layout and device."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, cast

import torch
from torch import Tensor, UntypedStorage, nn
from torch._subclasses.fake_tensor import is_fake

from livetrain._integrity.subclasses import is_opaque, own_part, parameters_by_name

Weights = Mapping[str, Tensor]

_COMPARED_WHOLE, _SAMPLED = 2**20, 1024
_INTEGER_OF_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_SHORT = 4096  # values, which are copied in less time than it takes to call an op


def tensors_of(model: nn.Module) -> dict[str, Tensor]:
    """Return each parameter and buffer once."""
    return dict(chain(parameters_by_name(model).items(), model.named_buffers()))


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    """Return the parameters and buffers, but not those of a lazy module that never ran."""
    return {name: t for name, t in tensors_of(model).items() if not nn.parameter.is_lazy(t)}


def storage_of(tensor: object) -> UntypedStorage | None:
    """Return the memory that a dense tensor shares with its views, or None for anything else."""
    if not isinstance(tensor, Tensor) or nn.parameter.is_lazy(tensor):
        return None
    try:
        return None if is_opaque(own := own_part(tensor)) else own.untyped_storage()
    except RuntimeError:  # sparse, or wrapped by a transform
        return None


def tensors_in(values: Iterable[Any]) -> Iterator[Tensor]:
    """Yield the tensors among an op's arguments or results."""
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


def dense_values(tensor: Tensor) -> Tensor:
    """Return a tensor's stored numbers as a real, strided tensor outside the graph.

    Of a sharded one they are this rank's, and of one that cannot be read there are none.
    """
    if is_opaque(tensor := own_part(tensor)):
        return torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    tensor = tensor.detach()
    if tensor.is_sparse:
        tensor = tensor._values()
    elif tensor.layout is not torch.strided:
        tensor = tensor.to_dense()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def is_finite(tensor: Tensor) -> bool:
    """Whether a tensor holds neither NaN nor infinity."""
    if not (tensor.is_floating_point() or tensor.is_complex()):
        return True
    if tensor.is_meta or tensor.is_nested or tensor.element_size() == 1:
        return True  # no values, or a kind that torch cannot sum
    if tensor._is_zerotensor() or is_fake(tensor):
        return True  # no memory: forward-mode AD and torch.export make these
    values = dense_values(tensor)
    return math.isfinite(values.sum().item()) or bool(values.isfinite().all())


def has_nan(tensor: Tensor) -> bool:
    """Whether a tensor holds NaN, as opposed to infinity alone."""
    return bool(dense_values(tensor).isnan().any())


def same_bits(a: Tensor, b: Tensor) -> bool:
    """Whether two tensors are the same, on whichever devices. NaN equals NaN."""
    a, b = own_part(a), own_part(b)
    if a is b:
        return True
    if (a.shape, a.dtype, a.is_meta) != (b.shape, b.dtype, b.is_meta):
        return False
    if a.is_meta:
        return True
    a, b = dense_values(a), dense_values(b).to(a.device)
    if _is_whole_words(a) and _is_whole_words(b):  # torch.equal takes one element at a time
        a, b = (t.view(-1).view(torch.int64) for t in (a, b))
    elif a.is_floating_point():
        a, b = (t.view(_INTEGER_OF_SIZE[t.element_size()]) for t in (a, b))
    return torch.equal(a, b)


def _is_whole_words(tensor: Tensor) -> bool:
    if type(tensor) is not Tensor or tensor.is_quantized or tensor.numel() < _SAMPLED:
        return False
    return tensor.is_contiguous() and not tensor.storage_offset() and not tensor.nbytes % 8


def sample_weights(model: nn.Module) -> Weights:
    """Return enough of the weights to see a change later, without a copy of a large model."""
    weights = {name: dense_values(t) for name, t in weights_of(model).items()}
    if sum(map(torch.numel, weights.values())) <= _COMPARED_WHOLE:
        return {name: t.clone() for name, t in weights.items()}
    return {name: sample_of(t) for name, t in weights.items()}


def versions_of(model: nn.Module) -> dict[str, int]:
    """Return torch's count of the writes to each weight that `sample_weights` sees only part of."""
    weights = weights_of(model)
    if sum(map(torch.numel, weights.values())) <= _COMPARED_WHOLE:
        return {}
    return {name: t._version for name, t in weights.items() if not t.is_inference()}


def sample_of(tensor: Tensor) -> Tensor:
    """Copy about a thousand values, from the same places each time."""
    tensor = dense_values(tensor)
    in_memory_order = sorted(range(tensor.ndim), key=tensor.stride().__getitem__, reverse=True)
    # An odd stride does not stay in the same few columns.
    return tensor.permute(in_memory_order).reshape(-1)[:: tensor.numel() // _SAMPLED | 1].clone()


def differing(a: Weights, b: Weights) -> list[str]:
    """Return the names whose tensors differ, or that only one side has."""
    return [n for n in {**a, **b} if n not in a or n not in b or not same_bits(a[n], b[n])]


class ValueReader:
    """Reads numbers from an accelerator as seldom as it can, because the host must wait for each.

    It remembers the losses that were read with the gradients, since a step then returns them.
    """

    def __init__(self) -> None:
        self._known: list[tuple[Tensor, int, float]] = []

    def sums_are_finite(self, tensors: list[Tensor], losses: list[Tensor]) -> bool:
        """True means that all are finite. False may also come from an overflow in a sum."""
        both = [x if type(x) is Tensor else dense_values(x) for x in (*tensors, *losses)]
        try:
            if not both or both[0].is_cpu:
                return math.isfinite(_sum_on_host(both))
            norms = torch.stack(torch._foreach_norm(both))
            total, *values = read_together([norms.sum(), *losses])
        except (RuntimeError, TypeError):  # sparse or complex ones, or several devices
            return all(map(is_finite, both))
        self._known = [(t, t._version, value) for t, value in zip(losses, values, strict=True)]
        return math.isfinite(total)

    def numbers(self, tensors: Sequence[Tensor]) -> list[float]:
        """Return the value of each tensor, which has just one."""
        known = [self._recall(tensor) for tensor in tensors]
        read = iter(read_together([t for t, x in zip(tensors, known, strict=True) if x is None]))
        return [next(read) if value is None else value for value in known]

    def _recall(self, tensor: Tensor) -> float | None:
        for loss, version, value in self._known:
            if tensor.data_ptr() == loss.data_ptr() and loss._version == version:
                return value
        return None


def read_together(numbers: Sequence[Tensor]) -> list[float]:
    if len(numbers) < 2 or numbers[0].is_cpu:
        return [each.item() for each in numbers]
    first = numbers[0].device
    wide = (x.detach().to(first, torch.promote_types(x.dtype, torch.float32)) for x in numbers)
    return torch.stack([each.reshape(()) for each in wide]).tolist()


def _sum_on_host(tensors: list[Tensor]) -> float:
    """Not by ``item``, which is wrapped in a script."""
    parts = [each for each in tensors if each.numel() > _SHORT]
    if short := [each for each in tensors if each.numel() <= _SHORT]:
        parts.append(torch._C._nn.flatten_dense_tensors(short))
    return sum(cast(float, part.sum().tolist()) for part in parts)
