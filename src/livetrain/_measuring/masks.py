"""Each region as a mask in its bounding box, with little reading of the labels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from livetrain._io.regions import Box, box_at, holds, shape_of, start_of, within
from livetrain._measuring.frames import Frame
from livetrain._measuring.totals import Totals

MAX_MASK = 2**24
"""The pixels of the largest bounding box that is read at once."""
WINDOW = {2: (4096, 4096), 3: (64, 384, 384)}
_MARGIN = {2: (256, 256), 3: (32, 64, 64)}


@dataclass(frozen=True)
class LargeMask:
    """A mask that is read by the box."""

    frame: Frame
    label: int
    box: Box

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.box)

    def __getitem__(self, part: Box) -> NDArray[np.bool_]:
        start = np.add(start_of(self.box), start_of(part))
        return self.frame.read_mask(self.label, box_at(start, shape_of(part)))


Mask = NDArray[np.bool_] | LargeMask


def masks_of(frame: Frame, totals: Totals) -> Iterator[tuple[int, Mask]]:
    """Yield each region's row and mask: by label, or in a large frame window by window."""
    size, margin = (np.array(sides[len(frame.shape)]) for sides in (WINDOW, _MARGIN))
    corners = totals.first.T // size * size
    for corner in np.unique(corners, axis=0):
        window = box_at(corner, np.minimum(size + margin, frame.shape - corner))
        labels = None if frame.outlines else frame.read_labels(window)
        for row in np.flatnonzero((corners == corner).all(axis=1)).tolist():
            box, label = totals.box(row), int(totals.labels[row])
            if math.prod(shape_of(box)) > MAX_MASK:
                yield row, LargeMask(frame, label, box)
            elif labels is not None and holds(window, box):
                yield row, labels[within(box, window)] == label
            else:
                yield row, frame.read_mask(label, box)
