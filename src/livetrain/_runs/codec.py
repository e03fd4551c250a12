"""Nested Python data in a safetensors file, with no pickle: reading one runs no code.

Tensors are the file's tensors. The rest is JSON in its metadata, where ``["tag", ...]`` stands
for whatever JSON has no word for.
"""

import json
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from livetrain._control import BadInput

_SEQUENCES: dict[str, type] = {"size": torch.Size, "tuple": tuple, "list": list, "set": set}
_MAPPINGS: dict[str, type] = {"counter": Counter, "ordered": OrderedDict, "dict": dict}


def save(tree: Any, path: Path) -> None:
    """Write a tree. The tensors of a flat dict keep their keys as their names."""
    encoder = _Encoder()
    metadata = {"livetrain": json.dumps(encoder.encode(tree, ()))}
    # The copies give each name memory of its own, which safetensors demands of tied weights.
    seen: set[int] = set()
    tensors = {}
    for name, tensor in encoder.tensors.items():
        tensor = tensor.cpu().contiguous()
        memory = tensor.untyped_storage().data_ptr()
        tensors[name] = tensor.clone() if memory in seen else tensor
        seen.add(memory)
    save_file(tensors, path, metadata)


def load(path: Path) -> Any:
    """Read a tree onto the CPU."""
    with safe_open(path, "pt") as file, torch.inference_mode(False):
        return _decode(json.loads(file.metadata()["livetrain"]), file.get_tensor)


def check_storable(tree: Any) -> None:
    """Raise `BadInput` if `save` would."""
    _Encoder().encode(tree, ())


def as_stored(tree: Any) -> Any:
    """Return a tree as `load` would after `save`: on the CPU, and without its functions."""
    encoder = _Encoder()
    encoded = json.dumps(encoder.encode(tree, ()))
    return _decode(json.loads(encoded), lambda name: encoder.tensors[name].cpu())


class _Encoder:
    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}

    def encode(self, value: Any, path: tuple[Any, ...]) -> Any:
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
            raw = torch.tensor(np.ravel(value).view(np.uint8))
            shape = value.shape if isinstance(value, np.ndarray) else None
            return ["numpy", self._add(raw, path), value.dtype.str, shape]
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, Tensor) and not value.is_quantized:
            return self._encode_tensor(value.detach(), path)
        if isinstance(value, Mapping):
            tag = next((t for t, kind in _MAPPINGS.items() if isinstance(value, kind)), "dict")
            # Functions, as in a scheduler's state, come from the program that resumes.
            items = [
                [self.encode(key, path), self.encode(item, (*path, key))]
                for key, item in value.items()
                if not callable(item)
            ]
            return [tag, items, self.encode(getattr(value, "_metadata", None), path)]
        if isinstance(value, deque):
            return ["deque", self.encode(list(value), path), value.maxlen]
        for tag, kind in _SEQUENCES.items():
            if isinstance(value, kind):
                return [tag, [self.encode(x, (*path, i)) for i, x in enumerate(value)]]  # type: ignore[var-annotated, arg-type]
        if isinstance(value, bytes):
            return ["bytes", value.hex()]
        if isinstance(value, PurePath):
            return ["path", str(value)]
        if isinstance(value, torch.dtype):
            return ["dtype", str(value).removeprefix("torch.")]
        raise BadInput(
            f"{'.'.join(map(str, path))} is a {type(value).__name__}, which a run folder cannot "
            "hold without pickle. Use tensors, arrays, numbers, strings, lists and dicts in it."
        )

    def _encode_tensor(self, tensor: Tensor, path: tuple[Any, ...]) -> Any:
        if tensor.is_sparse:
            parts = tensor._indices(), tensor._values(), tensor.shape, tensor.is_coalesced()
            return ["sparse", self.encode(parts, path)]
        if tensor.dtype is torch.complex128:  # unknown to safetensors
            return ["complex", self._encode_tensor(torch.view_as_real(tensor), path)]
        # A fused optimizer pairs its state with the weights by position in memory.
        order = sorted(range(tensor.ndim), key=tensor.stride().__getitem__, reverse=True)
        return ["tensor", self._add(tensor, path), order]

    def _add(self, tensor: Tensor, path: tuple[Any, ...]) -> str:
        name = ".".join(map(str, path))
        while name in self.tensors:
            name += "'"
        self.tensors[name] = tensor
        return name


def _decode(node: Any, tensor_named: Callable[[str], Tensor]) -> Any:
    def decode(child: Any) -> Any:
        return _decode(child, tensor_named)

    match node:
        case ["tensor", name, order]:
            stored = tensor_named(name)  # a view of the file, which may be deleted later
            return torch.empty_permuted(stored.shape, order, dtype=stored.dtype).copy_(stored)
        case ["complex", real]:
            return torch.view_as_complex(decode(real))
        case ["sparse", parts]:
            indices, values, shape, coalesced = decode(parts)
            return torch.sparse_coo_tensor(
                indices, values, shape, check_invariants=True, is_coalesced=coalesced
            )
        case ["numpy", name, dtype, shape]:
            array = np.frombuffer(tensor_named(name).numpy().tobytes(), dtype).copy()
            return array[0] if shape is None else array.reshape(shape)
        case [tag, items, metadata] if tag in _MAPPINGS:
            mapping = _MAPPINGS[tag]({decode(key): decode(item) for key, item in items})
            if metadata is not None:
                mapping._metadata = decode(metadata)
            return mapping
        case ["deque", items, maxlen]:
            return deque(decode(items), maxlen)
        case [tag, items] if tag in _SEQUENCES:
            return _SEQUENCES[tag](map(decode, items))
        case ["bytes", text]:
            return bytes.fromhex(text)
        case ["path", text]:
            return Path(text)
        case ["dtype", name] if isinstance(vars(torch).get(name), torch.dtype):
            return vars(torch)[name]
        case list() | dict():
            raise ValueError(f"unknown entry {str(node)[:40]}")
    return node
