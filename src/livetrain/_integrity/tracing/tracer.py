"""A record of which line ran each op, and what the op wrote. It is slow, so it is optional."""

import threading
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, UntypedStorage
from torch._ops import OpOverload

from livetrain._integrity.sites import CallStack, stack_here
from livetrain._integrity.tensors import has_nan, is_finite, same_bits, storage_of, tensors_in
from livetrain._integrity.tracing import graph
from livetrain._integrity.tracing.dispatch import ThreadMode, arguments, name_of, written_by

_KEPT_CALLS = 100_000
_KEPT_WRITES = 16
# These return whatever the memory held.
_UNINITIALISED = ("empty", "new_empty", "resize", "set_")
# Infinity from these is a constant that the user asked for, as in an attention mask.
_FILLS = ("fill", "full", "masked_fill", "new_full", "scalar_tensor", "where", "constant_pad")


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


@dataclass(frozen=True)
class Call:
    """One op that ran. In a backward pass, ``stack`` leads to the matching forward op."""

    index: int
    op: str
    stack: CallStack
    next_node: int
    in_backward: bool = False
    in_optimizer: bool = False


@dataclass(frozen=True)
class Write:
    """A write to a region of a storage."""

    call: Call
    region: Region
    made_it: bool  # the op allocated the storage
    in_graph: bool  # autograd recorded the op
    in_function: bool  # inside the forward of an autograd.Function
    is_idle: bool  # it changed no bit, like a mask applied once more


@dataclass(frozen=True)
class NonFiniteOrigin:
    """Where a NaN or an infinity came from."""

    call: Call
    is_nan: bool
    entered: Tensor | None = None  # it was already in this argument of the call
    earlier: "NonFiniteOrigin | None" = None  # the infinity that the call turned into NaN
    had_no_input: bool = False  # an argument was empty

    @property
    def is_deliberate(self) -> bool:
        return not self.is_nan and self.call.op.startswith(_FILLS)


class Tracer(ThreadMode):
    """Records one thread's ops. It keeps alive no tensor but a non-finite input."""

    def __init__(self) -> None:
        super().__init__()
        self.in_optimizer = False
        self.last_in_graph: Call | None = None
        self.last_bad_number: NonFiniteOrigin | None = None
        self._indices = count()
        self._forward: list[Call] = []
        self._writes: WeakKeyDictionary[UntypedStorage, deque[Write]] = WeakKeyDictionary()
        self._origins: WeakKeyDictionary[UntypedStorage, NonFiniteOrigin] = WeakKeyDictionary()

    @contextmanager
    def tracing(self) -> Iterator[None]:
        self.in_optimizer = False
        with _EAGER, self:
            yield

    def now(self) -> int:
        """Return an index above that of every call so far."""
        return next(self._indices)

    def creator_of(self, node_number: int) -> Call | None:
        """Return the op that made a graph node, if that happened while tracing."""
        # A node is made just before its op reaches a dispatch mode.
        index = bisect_right(self._forward, node_number, key=lambda call: call.next_node)
        if index == len(self._forward):
            return None
        call = self._forward[index]
        return call if index or call.next_node == node_number + 1 else None

    def writes_to(self, tensor: Tensor) -> list[Write]:
        """Return the latest writes to any part of a tensor, oldest first."""
        storage = storage_of(tensor)
        if storage is None or tensor.is_nested:
            return []
        region = Region.of(tensor)
        return [write for write in self._writes.get(storage, ()) if write.region.overlaps(region)]

    def last_write_of_shape(self, shape: tuple[int, ...]) -> Write | None:
        writes = (w for ws in self._writes.values() for w in ws if w.region.shape == shape)
        overwrites = (w for w in writes if not w.made_it and not w.call.in_backward)
        return max(overwrites, key=lambda write: write.call.index, default=None)

    def origin_of(self, tensor: Tensor) -> NonFiniteOrigin | None:
        storage = storage_of(tensor._values() if tensor.is_sparse else tensor)
        return None if storage is None else self._origins.get(storage)

    def __torch_dispatch__(
        self, func: Any, types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not isinstance(func, OpOverload) or torch.compiler.is_exporting():
            return func(*args, **kwargs)
        call = self._record_call(func)
        inputs = list(tensors_in([args, list(kwargs.values())]))
        uses_graph = any(tensor.requires_grad for tensor in inputs)
        if uses_graph and not call.in_backward:
            self.last_in_graph = call
        if func.is_view:
            return func(*args, **kwargs)

        written = list(written_by(func, args, kwargs))
        overwritten = [] if call.op.startswith(("copy_", "fill_")) else written
        was_bad = [tensor for tensor in overwritten if not is_finite(tensor)]
        in_graph = uses_graph and torch.is_grad_enabled()
        may_hide = not (uses_graph or call.in_backward or call.in_optimizer)
        before = [tensor.clone() for tensor in written] if may_hide else []
        result = func(*args, **kwargs)
        made = [] if written else list(tensors_in([result]))

        is_idle = bool(before) and all(map(same_bits, before, written))
        for tensor in written + made:
            self._record_write(tensor, call, not written, in_graph, is_idle)
        if call.op == "_local_scalar_dense":
            self.last_bad_number = self.origin_of(inputs[0]) or self.last_bad_number
        elif not call.op.startswith(_UNINITIALISED):
            unread = written + _updated_statistics(func, args, kwargs)
            read = [t for t in inputs if not any(t is other for other in unread)]
            self._trace_values(call, read, was_bad, written + made)
        return result

    def _record_call(self, op: OpOverload) -> Call:
        call = Call(
            self.now(), name_of(op), stack_here(), graph.next_number(), False, self.in_optimizer
        )
        if node := torch._C._current_autograd_node():
            forward = self.creator_of(node._sequence_nr()) or call
            return replace(call, op=forward.op, stack=forward.stack, in_backward=True)
        if len(self._forward) >= _KEPT_CALLS:
            del self._forward[: _KEPT_CALLS // 2]
        self._forward.append(call)
        return call

    def _record_write(
        self, tensor: Tensor, call: Call, made_it: bool, in_graph: bool, is_idle: bool
    ) -> None:
        storage = storage_of(tensor)
        if storage is None or tensor.is_nested or (made_it and storage in self._writes):
            return
        in_function = not torch._C._is_fwd_grad_enabled()
        write = Write(call, Region.of(tensor), made_it, in_graph, in_function, is_idle)
        self._writes.setdefault(storage, deque(maxlen=_KEPT_WRITES)).append(write)

    def _trace_values(
        self, call: Call, read: list[Tensor], was_bad: list[Tensor], outputs: list[Tensor]
    ) -> None:
        """Hand the origin of a non-finite value on from an op's inputs to its outputs.

        To blame the first non-finite op instead would blame a healthy attention mask.
        """
        sources = None
        for tensor in outputs:
            storage = storage_of(tensor._values() if tensor.is_sparse else tensor)
            if storage is None:
                continue
            if is_finite(tensor):
                if tensor.is_sparse or tensor.nbytes == storage.nbytes():
                    self._origins.pop(storage, None)
                continue
            if sources is None:
                bad = was_bad + [t for t in read if not is_finite(t)]
                sources = [
                    self.origin_of(t) or NonFiniteOrigin(call, has_nan(t), t.detach()) for t in bad
                ]
            origin = _inherit(call, has_nan(tensor), sources)
            is_of_nothing = not sources and any(not each.numel() for each in read)
            self._origins[storage] = replace(origin, had_no_input=True) if is_of_nothing else origin


def _updated_statistics(op: OpOverload, args: tuple[Any, ...], kwargs: Any) -> list[Tensor]:
    """Return the running statistics of a batch norm in training, whose schema hides the write."""
    if "batch_norm" not in op.name():
        return []
    given = arguments(op, args, kwargs)
    statistics = [given.get("running_mean"), given.get("running_var")]
    return list(tensors_in(statistics)) if given.get("training") or given.get("train") else []


def _inherit(call: Call, is_nan: bool, sources: list[NonFiniteOrigin]) -> NonFiniteOrigin:
    source = max(sources, key=lambda s: (s.is_nan, not s.is_deliberate), default=None)
    if source is None or (is_nan and not source.is_nan):
        return NonFiniteOrigin(call, is_nan, earlier=source)
    return source


class _EagerMode:
    """Keeps ``torch.compile`` off while any thread traces.

    Left alone, it would meet the tracer once and never compile that function again.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._stance = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._stance.enter_context(torch.compiler.set_stance("force_eager"))
            self._users += 1

    def __exit__(self, *exc_info: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._stance.close()


_EAGER = _EagerMode()
