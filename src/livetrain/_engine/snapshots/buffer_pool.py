"""Cheap copies of large tensors: into memory that earlier ones have left, or only on a write."""

import threading
import weakref
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from livetrain._control import weakly
from livetrain._engine.devices import is_plain
from livetrain._engine.trees import ordinary_copy

_MIN_BYTES = 1 << 17

_blocks = WeakTensorKeyDictionary()  # the memory of each copy that a pool has made
_lock = threading.Lock()


class BufferPool:
    """Keeps one spare block for each name. Fresh memory costs several times the copy itself.

    A block comes back only when the last tensor on it has gone, so a copy never changes.
    """

    def __init__(self) -> None:
        self._spare: dict[str, Tensor] = {}

    def copies(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        large = {name: t for name, t in tensors.items() if _is_large(t)}
        made = {name: ordinary_copy(t) for name, t in tensors.items() if name not in large}
        with torch.inference_mode(False), torch.no_grad():
            # All are made first: after each large copy, Python would start with a cold cache.
            made |= {name: self._empty_like(name, tensor) for name, tensor in large.items()}
            for name, tensor in large.items():
                made[name].copy_(tensor)
        return made

    def _empty_like(self, name: str, tensor: Tensor) -> Tensor:
        block = self._spare.pop(name, None)
        if block is None or block.nbytes != tensor.nbytes:
            block = torch.empty(tensor.nbytes, dtype=torch.uint8, device="cpu")
        lease = block.numpy()  # the copy's storage holds this, and nothing else does
        weakref.finalize(lease, weakly(self._give_back), name, block).atexit = False
        strides = torch.empty_like(tensor, device="meta").stride()
        storage = torch.from_numpy(lease).untyped_storage()
        empty = tensor.new_empty(0).set_(storage, 0, tensor.shape, strides)
        _blocks[empty] = block
        return empty

    def _give_back(self, name: str, block: Tensor) -> None:
        self._spare[name] = block


def _is_large(tensor: Tensor) -> bool:
    return is_plain(tensor) and tensor.is_cpu and tensor.nbytes >= _MIN_BYTES


def copy_on_write(tensor: Tensor) -> Tensor:
    """Return a copy. That of a pool's tensor takes no memory until something writes to it.

    torch moves a lazy clone's memory on any access that might write, which is not safe while
    another thread reads it. So the clone is of the block, which nothing else touches.
    """
    if (block := _blocks.get(tensor)) is None or not hasattr(torch, "_lazy_clone"):
        return tensor.clone()
    with _lock:
        storage = torch._lazy_clone(block).untyped_storage()
    return tensor.new_empty(0).set_(storage, 0, tensor.shape, tensor.stride())
