"""Reading what an arbitrary model returns: which parts are maps, and how to show each."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput


def maps_in(
    output: Any, shape: tuple[int, ...], *, enlarges: bool = True
) -> dict[str, NDArray[Any]]:
    """Return the parts that have the input's size, by name, each with its channels first.

    If none has, those that are smaller by a whole factor are enlarged.
    """
    arrays = dict(_arrays_in(output, ""))
    if not arrays:
        raise BadInput(f"predict returned a {type(output).__name__}. Return an array or a tensor.")
    for may_enlarge in (False, True) if enlarges else (False,):
        found = {n: _as_map(x, shape, may_enlarge=may_enlarge) for n, x in arrays.items()}
        if maps := {name: each for name, each in found.items() if each is not None}:
            return maps
    shapes = " and ".join(str(each.shape) for each in list(arrays.values())[:4])
    raise BadInput(
        f"predict returned the shape {shapes} for a crop of {shape}. Return the crop's shape, "
        "with any channels before it."
    )


def as_labels(channels: NDArray[Any], *, are_logits: bool) -> NDArray[Any]:
    if len(channels) > 1:
        return channels.argmax(axis=0).astype(np.int32)
    plane = channels[0]
    if plane.dtype.kind == "f" and (plane != plane.round()).any():
        plane = plane > (0 if are_logits else 0.5)
    return plane.astype(np.int32)


def _arrays_in(output: Any, name: str) -> Iterator[tuple[str, NDArray[Any]]]:
    if hasattr(output, "detach"):
        output = output.detach().cpu()
        output = (output.float() if output.is_floating_point() else output).numpy()
    if isinstance(output, np.ndarray):
        yield name, output
    elif isinstance(output, Mapping | list | tuple):
        keys = getattr(output, "_fields", range(1, len(output) + 1))
        for key, part in (
            output.items() if isinstance(output, Mapping) else zip(keys, output, strict=True)
        ):
            yield from _arrays_in(part, f"{name} {key}".strip())


def _as_map(array: NDArray[Any], shape: tuple[int, ...], *, may_enlarge: bool) -> Any:
    ndim = len(shape)
    if array.shape == (*shape, 3):
        return np.moveaxis(array, -1, 0)
    if array.ndim < ndim or not array.size or np.prod(array.shape[: -ndim - 1]) != 1:
        return None
    channels, own = array.reshape(-1, *array.shape[-ndim:]), array.shape[-ndim:]
    factor = shape[-1] // own[-1] if may_enlarge and array.ndim > ndim and min(own) > 1 else 1
    if tuple(factor * side for side in own) != shape:
        return None
    for axis in range(1, ndim + 1) if factor > 1 else ():
        channels = channels.repeat(factor, axis)
    return channels
