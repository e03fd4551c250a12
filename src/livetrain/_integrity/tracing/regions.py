"""Which bytes of its storage a tensor covers."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor


@dataclass(frozen=True)
class Region:
    """A strided view, in bytes. It holds no reference to the tensor."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int

    @classmethod
    def of(cls, tensor: Tensor) -> Self:
        size = tensor.element_size()
        strides = tuple(stride * size for stride in tensor.stride())
        return cls(int(tensor.storage_offset()) * size, tuple(tensor.shape), strides, size)

    def overlaps(self, other: "Region") -> bool:
        """Whether the two share a byte. The gates of a GRU interleave, and share none."""
        if self == other:
            return True
        memory = np.empty(max(self.end(), other.end()), np.uint8)  # never read or written
        return np.shares_memory(self.view(memory), other.view(memory))

    def end(self) -> int:
        spans = (max(0, n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        return self.offset + sum(spans) + self.itemsize

    def view(self, memory: NDArray[np.uint8]) -> NDArray[Any]:
        return np.ndarray(self.shape, f"V{self.itemsize}", memory, self.offset, self.strides)
