"""Copying large tensors into memory that earlier copies have left."""

import weakref

import torch
from torch import Tensor

from livetrain._control import weakly
from livetrain._engine.previews.cloning import is_plain
from livetrain._engine.trees import ordinary_copy

_MIN_BYTES = 1 << 20


class BufferPool:
    """Keeps one spare block for each name. Fresh memory costs several times the copy itself.

    A block comes back only when the last tensor on it has gone, so a copy never changes.
    """

    def __init__(self) -> None:
        self._spare: dict[str, Tensor] = {}

    def copy(self, name: str, tensor: Tensor) -> Tensor:
        if not (is_plain(tensor) and tensor.is_cpu and tensor.nbytes >= _MIN_BYTES):
            return ordinary_copy(tensor)
        with torch.inference_mode(False), torch.no_grad():
            block = self._spare.pop(name, None)
            if block is None or block.nbytes != tensor.nbytes:
                block = torch.empty(tensor.nbytes, dtype=torch.uint8, device="cpu")
            lease = block.numpy()  # the copy's storage holds this, and nothing else does
            weakref.finalize(lease, weakly(self._give_back), name, block).atexit = False
            strides = torch.empty_like(tensor, device="meta").stride()
            storage = torch.from_numpy(lease).untyped_storage()
            return tensor.new_empty(0).set_(storage, 0, tensor.shape, strides).copy_(tensor)

    def _give_back(self, name: str, block: Tensor) -> None:
        self._spare[name] = block
