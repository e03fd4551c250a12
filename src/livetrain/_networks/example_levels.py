"""What the training images and their labels show of the intensities. All of it blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import ndimage

from livetrain._datasets.examples import Example
from livetrain._io.no_data import STRIPS, padding_among
from livetrain._io.regions import around, box_at, shape_of, start_of
from livetrain._networks.levels import Levels, first_channels, levels_in, levels_of
from livetrain._networks.stepping import some

_WINDOWS, _WINDOW, _EXAMPLES = 4, 96, 32  # so many windows of this side, in so many examples


def levels_around_labels(examples: Sequence[Example], channels: int) -> tuple[Any, ...]:
    """Return the levels of the images and of windows on their labels: (count, level, channel)."""
    wholes = [levels_of(image) for image in dict.fromkeys(each.image for each in examples)]
    windows = []
    for example in _labelled_parts(examples):
        labels, ignored = example.labels[example.box], example.read_ignored()
        places = np.flatnonzero(
            labels if ignored is None else labels * ~ignored.reshape(labels.shape)
        )
        values = labels.ravel()[places]
        places = places[np.argsort(values, kind="stable")]  # so each class has some
        if len(places) > labels.size / 2:  # most of it may be background, under a label of its own
            rest = places[np.sort(values) != np.median(values)]
            places = rest if len(rest) else places
        for place in places[np.linspace(0, len(places) - 1, min(len(places), _WINDOWS), dtype=int)]:
            point = np.add(np.unravel_index(place, labels.shape), start_of(example.box))
            box = around(box_at(point, [1] * len(point)), example.image.extent, [_WINDOW // 2] * 2)
            windows.append(levels_in(example.image, example.image.read(box.source)))
    found = (
        [torch.stack(x).numpy()[:, first_channels(channels, len(x.dark))] for x in each]
        for each in (wholes, windows)
    )
    return tuple(np.reshape(each, (-1, len(Levels._fields), channels)) for each in found)


def share_of_zeros(examples: Sequence[Example]) -> float:
    """Return how much of a typical example is 0 in all channels."""
    return float(
        np.median([np.mean(~each.read_image().any(axis=0)) for each in some(examples, _EXAMPLES)])
    )


def has_labelled_zeros(examples: Sequence[Example]) -> bool:
    """Whether an area of zeros has a label other than 0."""
    for example in _labelled_parts(examples):
        is_zero, painted = np.all(example.read_image() == 0, axis=0), example.read_labels() != 0
        if np.any(is_zero & painted) and np.any(padding_among(np.asarray(is_zero)) & painted):
            return True
    return False


def _labelled_parts(examples: Sequence[Example]) -> Iterator[Example]:
    """Yield as little of some examples as has all their labels, so that little is read."""
    for example in some(examples, _EXAMPLES):
        for found in ndimage.find_objects((example.labels[example.box] != 0).view(np.uint8)):
            box = box_at(np.add(start_of(found), start_of(example.box)), shape_of(found))
            yield replace(
                example, box=around(box, example.image.extent, [max(STRIPS[0])] * 2).source
            )
