"""The tensors that do not change from one checkpoint to the next, which are saved once."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from weakref import ref

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

FOLDER = "frozen"
NAME = re.compile(r"(weights|state)-\d+\.safetensors")
_MIN_BYTES = 1 << 20  # below this, a checkpoint is more useful whole


class Split(NamedTuple):
    """Where a checkpoint's tensors go: its own file, a new shared one, or earlier shared ones."""

    own: dict[str, Tensor]
    new: dict[str, Tensor]
    reused: dict[str, Path]


class FrozenTensors:
    """Knows which tensors of the last checkpoint are in which shared file.

    Snapshots hand on a tensor that has not changed, so its identity is enough to tell.
    """

    def __init__(self, resumed: Sequence[Path] | None) -> None:
        self._earlier = resumed  # the shared files of the checkpoint that was resumed, if any
        self._last: dict[str, tuple[ref[Tensor], Path | None]] = {}

    def split(self, tensors: Mapping[str, Tensor], untrained: Collection[int]) -> Split:
        """Sort the tensors. ``untrained`` has the ids of those that no optimizer changes."""
        new, reused = {}, {}
        for name, tensor in tensors.items():
            if id(tensor) not in untrained:
                continue
            if name not in self._last:
                file = self._find_earlier(name, tensor)
                if not file and self._earlier is not None:
                    continue  # the next checkpoint will show whether it changes
            elif self._last[name][0]() is tensor:
                file = self._last[name][1]
            else:
                continue  # it changes all the same, as running statistics do
            if file and file.exists():
                reused[name] = file
            else:
                new[name] = tensor
        if sum(tensor.nbytes for tensor in new.values()) < _MIN_BYTES:
            new = {}
        return Split(
            {n: t for n, t in tensors.items() if n not in new and n not in reused}, new, reused
        )

    def remember(self, tensors: Mapping[str, Tensor], files: Mapping[str, Path]) -> None:
        self._last = {name: (ref(tensor), files.get(name)) for name, tensor in tensors.items()}
        self._earlier = ()

    def _find_earlier(self, name: str, tensor: Tensor) -> Path | None:
        for path in reversed(self._earlier or ()):
            with suppress(OSError, SafetensorError), safe_open(path, "pt") as file:
                stored = file.get_tensor(name)
                is_alike = (stored.shape, stored.dtype) == (tensor.shape, tensor.dtype)
                return path if is_alike and torch.equal(_bytes(stored), _bytes(tensor)) else None
        return None


def _bytes(tensor: Tensor) -> Tensor:
    return tensor.cpu().contiguous().flatten().view(torch.uint8)
