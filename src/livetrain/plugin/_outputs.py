"""Between a crop of a layer and an arbitrary model: the default input, and reading the output."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput


def as_batch(crop: NDArray[Any], *, rgb: bool) -> Any:
    """Return a crop as a float32 tensor of shape (1, channels, Y, X), with its values unchanged."""
    import torch

    channels = np.moveaxis(crop[..., :3], -1, 0) if rgb else crop[np.newaxis]
    return torch.from_numpy(np.ascontiguousarray(channels, np.float32))[None]


def as_plane(output: Any, shape: tuple[int, ...], *, labels: bool) -> NDArray[Any]:
    """Return what ``predict`` gave as labels of this shape, or as a grey or RGB image."""
    if hasattr(output, "detach"):
        output = output.detach().cpu()
        output = (output.float() if output.is_floating_point() else output).numpy()
    if not isinstance(output, np.ndarray):
        raise BadInput(f"predict returned a {type(output).__name__}. Return one array or tensor.")
    if not labels and output.shape == (*shape, 3):
        return output
    if output.shape[-2:] != shape or np.prod(output.shape[:-3]) != 1:
        raise BadInput(
            f"predict returned the shape {output.shape} for a crop of {shape}. Return (Y, X) or "
            "(channels, Y, X) at the crop's size."
        )
    channels = output.reshape(-1, *shape)
    return _labels(channels) if labels else _picture(channels)


def _labels(channels: NDArray[Any]) -> NDArray[Any]:
    if len(channels) > 1:
        return channels.argmax(axis=0).astype(np.int32)
    plane = channels[0]
    if plane.dtype.kind == "f" and (plane != plane.round()).any():
        is_probability = plane.min() >= 0 and plane.max() <= 1
        plane = plane > (0.5 if is_probability else 0)
    return plane.astype(np.int32)


def _picture(channels: NDArray[Any]) -> NDArray[Any]:
    if len(channels) not in (1, 3):
        raise BadInput(f"predict returned {len(channels)} channels. An image has one or three.")
    return channels[0] if len(channels) == 1 else np.moveaxis(channels, 0, -1)
