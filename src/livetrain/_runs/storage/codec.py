"""Nested Python data in a safetensors file, with no pickle: reading one runs no code.

Tensors are the file's tensors. The rest is JSON in its metadata, where ``["tag", ...]`` stands
for whatever JSON has no word for.
"""

import json
import sys
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from livetrain._control import BadInput
from livetrain._runs.storage.shards import Shard, Share, as_shard, shard_of

_SEQUENCES: dict[str, type] = {"size": torch.Size, "tuple": tuple, "list": list, "set": set}
_MAPPINGS: dict[str, type] = {"counter": Counter, "ordered": OrderedDict, "dict": dict}


class CannotBeStored(BadInput):
    """A tree holds something that only pickle could store."""


class Encoded(NamedTuple):
    """A tree taken apart. A tensor that it holds twice, as tied weights are, has one name."""

    text: str
    tensors: dict[str, Tensor]


def encode(tree: Any) -> Encoded:
    """Take a tree apart. The tensors of a flat dict keep their keys as their names."""
    encoder = _Encoder()
    return Encoded(json.dumps(encoder.encode(tree, ())), encoder.tensors)


def write(path: Path, tensors: Mapping[str, Tensor], text: str) -> None:
    """Write all or some of a tree's tensors."""
    seen: set[int] = set()
    own = {}
    for name, given in tensors.items():
        tensor = given.detach().cpu().contiguous()
        memory = tensor.untyped_storage().data_ptr()
        own[name] = tensor.clone() if memory in seen else tensor  # safetensors refuses views
        seen.add(memory)
    save_file(own, path, {"livetrain": text})


def load(ranks: Sequence[Sequence[Path]], share: Share | None = None) -> Any:
    """Read a tree onto the CPU, from the files of each rank. Of those, the last has the tree.

    With a ``share`` it is that rank's, with its own part of each sharded tensor.
    """
    with ExitStack() as stack, torch.inference_mode(False), torch.device("cpu"):
        files = [[stack.enter_context(safe_open(each, "pt")) for each in own] for own in ranks]
        homes = [{name: file for file in own for name in file.keys()} for own in files]  # noqa: SIM118
        trees = [json.loads(own[-1].metadata()["livetrain"]) for own in files]
        rank = share.rank if share and share.rank < len(ranks) else 0
        places = [dict(_shards_in(tree)) if len(ranks) > 1 else {} for tree in trees]

        def read(name: str) -> Tensor:
            # It is a view of its file, which Windows could then neither rename nor delete.
            tensor = homes[rank][name].get_tensor(name)
            return tensor.clone() if sys.platform == "win32" else tensor

        def put_together(name: str, saved: Shard) -> Tensor:
            place, size = (share and share.part_of(saved)) or (None, saved.shape)
            made = torch.empty(size, dtype=read(name).dtype)
            wanted, filled = np.array(place.start if place else [0] * len(size), int), set()
            for own, known in zip(homes, places, strict=True):
                start, stored = known.get(name, saved).start, own[name].get_tensor(name)
                low, high = (
                    np.maximum(start, wanted),
                    np.minimum(np.add(start, stored.shape), wanted + size),
                )
                if (low < high).all():
                    source, target = (tuple(map(slice, low - x, high - x)) for x in (start, wanted))
                    made[target] = stored[source]
                    filled.add((start, int(np.prod(high - low))))
            if sum(count for _, count in filled) != made.numel():
                raise ValueError(f"a part of {name} is missing")
            return as_shard(made, place)

        return _Decoder(read, put_together).decode(trees[rank])


def _shards_in(node: Any) -> Iterator[tuple[str, Shard]]:
    match node:
        case ["shard", str(name), *place] if len(place) == len(Shard._fields):
            yield name, Shard(*map(tuple, place))
        case list():
            for part in node:
                yield from _shards_in(part)


def as_stored(tree: Any) -> Any:
    """Return a tree as `load` would after `write`: on the CPU, and without its functions."""
    text, tensors = encode(tree)
    return _Decoder(lambda name: tensors[name].detach().cpu()).decode(json.loads(text))


class _Encoder:
    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._names: dict[int, str] = {}

    def encode(self, value: Any, path: tuple[Any, ...]) -> Any:
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
            raw = torch.tensor(np.ravel(value).view(np.uint8), device="cpu")
            shape = value.shape if isinstance(value, np.ndarray) else None
            return ["numpy", self._add(raw, path), value.dtype.str, shape]
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, Tensor):
            return self._encode_tensor(value, path)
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
        raise CannotBeStored(
            f"{'.'.join(map(str, path))} is a {type(value).__name__}, which a run folder cannot "
            "hold without pickle. Use tensors, arrays, numbers, strings, lists and dicts in it."
        )

    def _encode_tensor(self, tensor: Tensor, path: tuple[Any, ...]) -> Any:
        if not _has_plain_values(tensor):
            raise CannotBeStored(
                f"A run folder cannot hold {'.'.join(map(str, path))}: its values are no plain or "
                "COO tensor, as with quantized weights. Train with no run folder, or keep it "
                "outside the parameters, the buffers and the state."
            )
        if shard := shard_of(tensor):
            return ["shard", self._add(tensor, path), *shard]
        if tensor.is_sparse:
            parts = tensor._indices(), tensor._values(), tensor.shape, tensor.is_coalesced()
            return ["sparse", self.encode(parts, path)]
        if tensor.dtype is torch.complex128:  # unknown to safetensors
            return ["complex", self._encode_tensor(torch.view_as_real(tensor), path)]
        # A fused optimizer pairs its state with the weights by position in memory.
        order = sorted(range(tensor.ndim), key=tensor.stride().__getitem__, reverse=True)
        return ["tensor", self._add(tensor, path), order]

    def _add(self, tensor: Tensor, path: tuple[Any, ...]) -> str:
        if id(tensor) in self._names:
            return self._names[id(tensor)]
        name = ".".join(map(str, path))
        while name in self.tensors:
            name += "'"
        self.tensors[name], self._names[id(tensor)] = tensor, name
        return name


def _has_plain_values(tensor: Tensor) -> bool:
    dispatch: Any = type(tensor).__torch_dispatch__
    is_wrapper = dispatch is not torch._C._disabled_torch_dispatch_impl
    is_known = tensor.layout in (torch.strided, torch.sparse_coo)
    return is_known and not (is_wrapper or tensor.is_quantized or tensor.is_meta)


class _Decoder:
    def __init__(
        self,
        tensor_named: Callable[[str], Tensor],
        put_together: Callable[[str, Shard], Tensor] | None = None,
    ) -> None:
        self._tensor_named, self._put_together = tensor_named, put_together
        self._read: dict[str, Tensor] = {}

    def decode(self, node: Any) -> Any:
        match node:
            case ["tensor", name, order]:
                if name not in self._read:
                    stored = self._tensor_named(name)  # a view of the file, which may go later
                    own = torch.empty_permuted(stored.shape, order, dtype=stored.dtype)
                    self._read[name] = own.copy_(stored)
                return self._read[name]
            case ["shard", name, *place] if self._put_together:
                if name not in self._read:
                    self._read[name] = self._put_together(name, Shard(*map(tuple, place)))
                return self._read[name]
            case ["complex", real]:
                return torch.view_as_complex(self.decode(real))
            case ["sparse", parts]:
                indices, values, shape, coalesced = self.decode(parts)
                return torch.sparse_coo_tensor(
                    indices, values, shape, check_invariants=True, is_coalesced=coalesced
                )
            case ["numpy", name, dtype, shape]:
                array = np.frombuffer(self._tensor_named(name).numpy().tobytes(), dtype).copy()
                return array[0] if shape is None else array.reshape(shape)
            case [tag, items, metadata] if tag in _MAPPINGS:
                mapping = _MAPPINGS[tag](
                    {self.decode(key): self.decode(item) for key, item in items}
                )
                if metadata is not None:
                    mapping._metadata = self.decode(metadata)
                return mapping
            case ["deque", items, maxlen]:
                return deque(self.decode(items), maxlen)
            case [tag, items] if tag in _SEQUENCES:
                return _SEQUENCES[tag](map(self.decode, items))
            case ["bytes", text]:
                return bytes.fromhex(text)
            case ["path", text]:
                return Path(text)
            case ["dtype", name] if isinstance(vars(torch).get(name), torch.dtype):
                return vars(torch)[name]
            case list() | dict():
                raise ValueError(f"unknown entry {str(node)[:40]}")
        return node
