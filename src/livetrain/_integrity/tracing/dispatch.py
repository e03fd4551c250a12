"""What the dispatch modes share: seeing one thread's ops, and reading their schemas."""

from collections.abc import Iterator
from functools import cache
from typing import Any, Self

from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode

from livetrain._integrity.tensors import tensors_in


class ThreadMode(TorchDispatchMode):
    """A dispatch mode that leaves other threads alone.

    torch's own ``__enter__`` also saves and sets process-wide flags, which two threads
    would leave set for good.
    """

    supports_higher_order_operators = True

    def __enter__(self) -> Self:
        _push_mode(self)
        return self

    def __exit__(self, *exc_info: object) -> None:
        _pop_mode()


def arguments(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return an op's arguments by name, defaults included."""
    declared = op._schema.arguments
    defaults = {a.name: a.default_value for a in declared if a.has_default_value()}
    return defaults | {a.name: value for a, value in zip(declared, args, strict=False)} | kwargs


def written_by(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Tensor]:
    """Yield the arguments that an op writes in place."""
    for index, name in _written_arguments(op):
        yield from tensors_in([args[index] if index < len(args) else kwargs.get(name)])


@cache
def _written_arguments(op: OpOverload) -> list[tuple[int, str]]:
    return [
        (index, argument.name)
        for index, argument in enumerate(op._schema.arguments)
        if argument.alias_info and argument.alias_info.is_write
    ]


def name_of(op: OpOverload) -> str:
    """Return "log" for torch's own ops, and "library::op" for others."""
    return op._schema.name.removeprefix("aten::")
