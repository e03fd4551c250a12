"""Predicting a region of any size, tile by tile."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from livetrain._io.regions import Box, cover, shape_of, whole, within
from livetrain._io.scratch import scratch
from livetrain.recipes import PredictSettings


class Tiles(ExitStack):
    """One prediction, in a ``with`` block. ``boxes`` are the tiles' places in the ``region``."""

    def __init__(
        self, extent: Sequence[int], size: Sequence[int], settings: PredictSettings
    ) -> None:
        super().__init__()
        self.size, self.settings, self.done = size, settings, 0.0
        self.region = settings.region or whole(extent)
        self.shape = shape_of(self.region)
        self.boxes = list(cover(whole(self.shape), size))

    def array(self, dtype: Any, *channels: int) -> Any:
        """Return an array of the region's shape, maybe on disk, that lasts as long as the block."""
        return self.enter_context(scratch((*channels, *self.shape), dtype, self.size))

    def visit(self, until: float = 1) -> Iterator[tuple[Box, Box]]:
        """Yield each tile's place in the image and in the region, and report the progress."""
        start = self.done
        for number, core in enumerate(cover(self.region, self.size), 1):
            yield core, within(core, self.region)
            self.done = start + (until - start) * number / len(self.boxes)
            self.settings.progress(self.done)
