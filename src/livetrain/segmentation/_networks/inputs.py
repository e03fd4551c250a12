"""An image as a model takes it: with its channels, at its pixel size, in its intensity scale."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from livetrain._control import BadInput
from livetrain._datasets.examples import Example
from livetrain._drawing.object_labels import unpacked
from livetrain._io.channels import find_channels, with_named_channels
from livetrain._io.normalising import LIMIT
from livetrain._io.regions import Box, padded, shape_of
from livetrain._io.rescaling import Rescaling
from livetrain._io.stack import Stack
from livetrain._networks import MAX_INPUT, IntensityScale, ScaledImage
from livetrain.segmentation._networks.config import ModelConfig, binned

_SAME_SIZE, _FAR_SIZE, _MAX_ZOOM = 1.1, 2.5, 16  # ratios of two pixel sizes
_MAX_EXAMPLE = 2**26  # pixels, once it is rescaled
# The input is linear up to about one over this of the usual range. Fluorescence spans the most.
_DARK_KNEE, _GREY_KNEE, _COLOUR_KNEE = 4, 2, 1


class ModelInput:
    """Making one reads no pixel, and refuses an image that the model cannot take.

    Attributes
    ----------
    image : Stack
        With the model's channels, in the model's order.
    rescaling : Rescaling
        From the image's extent to the one that it has at the model's pixel size.
    """

    def __init__(self, config: ModelConfig, image: Stack) -> None:
        self._config, self.image = config, with_named_channels(image, config.channel_names)
        self.image.check_channels(config.channels)
        self.rescaling = Rescaling(image.extent, _extent_at(config.pixel_size, image))
        self.extent = self.rescaling.target
        self.is_rescaled = self.extent != image.extent

    @cached_property
    def scaled(self) -> ScaledImage:
        return ScaledImage(self.image, self._config.intensity)

    @property
    def why_unusual(self) -> str:
        """Programs that know no pixel size often write 1, so that is never trusted in silence."""
        for axis, size in zip("XYZ", self._config.pixel_size[::-1], strict=False):
            own = self.image.microns.get(axis, size) if size and self.image.size(axis) > 1 else size
            ratio = max(own / size, size / own) if size else 1
            if ratio >= (_SAME_SIZE if own == 1 else _FAR_SIZE):
                return f"has pixels {own:.3g} µm apart along {axis}, and was rescaled to {size:.3g}"
        return self.scaled.why_unusual

    def read(self, box: Box) -> tuple[NDArray[np.float32], NDArray[np.bool_] | None]:
        """Return a plane or a volume of `extent`, and which of its pixels have no data."""
        space, rescaling = shape_of(box)[-self._config.ndim :], self.rescaling
        source = rescaling.needed_for(box) if self.is_rescaled else box
        pixels, missing = self.scaled.read(source, MAX_INPUT if self._config.intensity else LIMIT)
        if self.is_rescaled:
            pixels = rescaling.intensities(pixels, box)
            missing = None if missing is None else rescaling.labels(missing[0], box)
        return pixels.reshape(-1, *space), None if missing is None else missing.reshape(space)


class ExampleInput(ModelInput):
    """An example on the grid that the network sees, which is binned too."""

    def __init__(self, config: ModelConfig, example: Example) -> None:
        super().__init__(config, example.image)
        self._example, self._box = example, self.rescaling.reverse.covering(example.box)
        self.shape = tuple(
            (-(-np.array(shape_of(self._box)[-config.ndim :]) // config.bins)).tolist()
        )
        if math.prod(shape_of(self._box)) > max(_MAX_EXAMPLE, math.prod(example.shape)):
            raise BadInput(
                f"The pixels of {example.name} are much larger than those of the other images, so "
                "it would be too large to train on at their size. Crop it, or leave it out."
            )

    @cached_property
    def centres(self) -> list[NDArray[np.intp]]:
        """For each axis, the example's pixel in the middle of each of the network's."""
        found, bins = [], self._config.bins
        for axis, n in enumerate(bins, -len(bins)):
            own, span = self._example.box[axis], self._box[axis]
            middles = np.arange(span.start, span.stop, n) + n // 2 + 0.5
            at = middles * self.image.extent[axis] // self.extent[axis]
            found.append(at.clip(own.start, own.stop - 1).astype(np.intp) - own.start)
        return found

    def pixels(self) -> NDArray[np.float32]:
        return np.ascontiguousarray(binned(self.read(self._box)[0], self._config.bins))

    def labels(self) -> NDArray[Any]:
        stored = self._example.read_labels()
        labels = self._on_grid(stored)
        if self._config.sparse and labels is not stored:  # a thin stroke may lie between centres
            at = np.nonzero(stored)
            cells = tuple(map(self._cells_of, at, range(-stored.ndim, 0)))
            labels[cells] = np.where(labels[cells], labels[cells], stored[at])
            if self._config.kind == "instance":  # also on top of a shape
                strokes = unpacked(stored[at])[0]
                is_lost = (strokes > 0) & (unpacked(labels[cells])[0] == 0)
                labels[*(x[is_lost] for x in cells)] += strokes[is_lost].astype(labels.dtype)
        return np.ascontiguousarray(labels)

    def ignored(self) -> NDArray[np.bool_] | None:
        ignored = replace(self._example, image=self.image).read_ignored()
        return None if ignored is None else self._on_grid(ignored)

    def _cells_of(self, pixels: NDArray[np.intp], axis: int) -> NDArray[np.intp]:
        middles = pixels + self._example.box[axis].start + 0.5
        rescaled = middles * self.extent[axis] / self.image.extent[axis] - self._box[axis].start
        return (rescaled // self._config.bins[axis]).astype(np.intp)

    def _on_grid(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if values.shape == self.shape else values[np.ix_(*self.centres)]


def input_of(examples: Sequence[Example]) -> dict[str, Any]:
    """Return the fields of a new `ModelConfig` that say what its images are like."""
    images = list(dict.fromkeys(example.image for example in examples))
    channels = max(image.channels for image in images)
    names = next((x.picked_names for x in images if x.channels == channels and x.picked_names), ())
    calibrated = sorted((x for x in images if "X" in x.microns), key=lambda x: x.microns["X"])
    if not calibrated:
        return {"channels": channels, "channel_names": names}
    usual = calibrated[len(calibrated) // 2].microns
    size = {"X": usual["X"], "Y": usual.get("Y", usual["X"]), "Z": 0.0}
    if ratios := [image.anisotropy for image in calibrated if image.anisotropy]:
        size["Z"] = float(np.median(ratios)) * usual["X"]
    pixel_size = tuple(size[axis] for axis in "ZYX"[-examples[0].ndim :])
    return {"channels": channels, "channel_names": names, "pixel_size": pixel_size}


def with_new_scale(config: ModelConfig, examples: Sequence[Example]) -> ModelConfig:
    options = {"sparse": config.sparse, "may_be_colour": not config.channel_names}
    scale = IntensityScale.fit(_with_channels(examples, config), config.channels, **options)
    return replace(config, intensity=scale)


def for_fine_tuning(config: ModelConfig, examples: Sequence[Example]) -> ModelConfig:
    """Keep what a model knows of its input, and learn from the examples what it does not know.

    If most of them are from another camera, the model goes over to that one.
    """
    found, known = input_of(examples), config.channel_names
    names = found["channel_names"]
    if any(example.image.picked for example in examples):
        config = replace(config, channel_names=names if len(names) == config.channels else ())
    elif len(names) == config.channels:
        config = replace(config, channel_names=_in_places_of(known, names) if known else names)
    if examples[0].ndim == config.ndim:
        size = found.get("pixel_size", ())  # with none, they may have any
        config = replace(config, pixel_size=size and (config.pixel_size or size))
    inputs = [ModelInput(config, example.image) for example in examples]
    if config.intensity and np.mean([each.scaled.is_corrected for each in inputs]) <= 0.5:
        return config
    return with_new_scale(config, examples)


def _in_places_of(known: Sequence[str], names: Sequence[str]) -> Sequence[str]:
    """A stain that a model knows keeps its place, and new ones take those that are left."""
    places = find_channels(known, names)
    new = (name for index, name in enumerate(names) if index not in places)
    return tuple(next(new) if at is None else x for x, at in zip(known, places, strict=True))


def with_wider_scale(config: ModelConfig, examples: Sequence[Example]) -> ModelConfig:
    """Return the same object, unless these examples widen its intensity scale."""
    wider = config.intensity and config.intensity.including(_with_channels(examples, config))
    return config if wider is config.intensity else replace(config, intensity=wider)


def _with_channels(examples: Sequence[Example], config: ModelConfig) -> list[Example]:
    return [replace(each, image=ModelInput(config, each.image).image) for each in examples]


def compressed(x: Tensor, config: ModelConfig) -> Tensor:
    """Take bright pixels like a logarithm, so that another exposure only shifts them."""
    if not (scale := config.intensity):
        return x
    knee = _DARK_KNEE if any(scale.is_dark) else _COLOUR_KNEE if scale.is_colour else _GREY_KNEE
    return ((x + 1) * (knee / 2)).asinh() * (2 / math.asinh(knee)) - 1


def _extent_at(pixel_size: Sequence[float], image: Stack) -> tuple[int, ...]:
    zooms = []
    for axis, size in zip("ZYX"[3 - len(pixel_size) :], pixel_size, strict=True):
        zoom = image.microns.get(axis, size) / size if size and image.size(axis) > 1 else 1
        if not 1 / _MAX_ZOOM <= zoom <= _MAX_ZOOM:
            raise BadInput(
                f"By its calibration, the pixels of {image.name} are {zoom * size:.3g} µm apart "
                f"along {axis}, and the model's {size:.3g} µm. The limit is {_MAX_ZOOM} times more "
                "or less. Correct its pixel size, or train a model on such images."
            )
        zooms.append(1 if 1 / _SAME_SIZE < zoom < _SAME_SIZE else zoom)
    sides = zip(image.extent, padded(zooms, len(image.extent), 1), strict=True)  # type: ignore[arg-type]
    return tuple(max(1, round(length * zoom)) for length, zoom in sides)
