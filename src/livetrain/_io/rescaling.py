"""Taking an image or its labels to another pixel size, box by box and with no seam."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from livetrain._io.regions import Box

_LOBES = 3
_Taps = tuple[NDArray[np.intp], NDArray[np.float32]]


class Rescaling(NamedTuple):
    """From one shape to another that covers the same area. A ``box`` is a part of the target."""

    source: tuple[int, ...]
    target: tuple[int, ...]

    @property
    def reverse(self) -> "Rescaling":
        return Rescaling(self.target, self.source)

    def covering(self, box: Box) -> Box:
        """Return the part of the source that covers a box, and no more."""
        sides = zip(box, self.source, self.target, strict=True)
        return tuple(slice(s.start * old // new, -(-s.stop * old // new)) for s, old, new in sides)

    def needed_for(self, box: Box) -> Box:
        """Return the part of the source that the other methods take as ``crop``."""
        return tuple(slice(int(at.min()), int(at.max()) + 1) for at, _ in self._taps(box))

    def intensities(self, crop: NDArray[Any], box: Box) -> NDArray[np.float32]:
        """Enlarge as Lanczos does, and average where pixels are merged. Channels come first."""
        for axis, (at, weights) in enumerate(self._taps(box), -len(box)):
            if self.source[axis] != self.target[axis]:
                spread = weights.reshape(*weights.shape, *[1] * (-axis - 1))
                parts = zip(at - at.min(), spread, strict=True)
                crop = np.asarray(sum(crop.take(each, axis) * share for each, share in parts))
        return crop.astype(np.float32, copy=False)

    def labels(self, crop: NDArray[Any], box: Box) -> NDArray[Any]:
        """Give each pixel the label that weighs most around it, so outlines have no steps."""
        axes = []
        for at, weights in self._taps(box):
            nearest = np.argsort(-weights, axis=0, kind="stable")[:2]
            pairs = (np.take_along_axis(each, nearest, 0) for each in (at - at.min(), weights))
            axes.append(list(zip(*pairs, strict=True)))
        corners = list(product(*axes))
        values = [crop[np.ix_(*(at for at, _ in corner))] for corner in corners]
        mixed = np.nonzero(np.logical_or.reduce([each != values[0] for each in values]))
        shares = np.array(
            [math.prod(w[at] for (_, w), at in zip(x, mixed, strict=True)) for x in corners]
        )
        rivals = np.array([each[mixed] for each in values])
        votes = np.array([(shares * (rivals == rival)).sum(0) for rival in rivals])
        values[0][mixed] = np.take_along_axis(rivals, votes.argmax(0)[None], 0)[0]
        return values[0]

    def _taps(self, box: Box) -> Iterator[_Taps]:
        """Yield for each axis the source's pixels that make each pixel, and their weights."""
        for span, old, new in zip(box, self.source, self.target, strict=True):
            centres = (np.arange(span.start, span.stop) + 0.5) * old / new - 0.5
            is_enlarged = new > old
            reach = _LOBES if is_enlarged else (old / new + 1) / 2
            count = 1 if old == new else math.ceil(2 * reach)
            at = np.floor(centres - reach) + 1 + np.arange(count)[:, None]
            gaps = np.abs(at - centres)
            weights = (
                np.sinc(gaps) * np.sinc(gaps / reach) if is_enlarged else (reach - gaps).clip(0, 1)
            )
            yield at.clip(0, old - 1).astype(np.intp), (weights / weights.sum(0)).astype(np.float32)
