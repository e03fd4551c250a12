"""Nikon ND2. Each stage position is a series."""

import math
import threading
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrain._io.axes import COLOUR
from livetrain._io.formats.arranging import SERIES, as_series
from livetrain._io.formats.raw import RawImage, calibration, rising
from livetrain._io.lazy import OnDemand, cached, flipped
from livetrain._io.regions import Box, shape_of
from livetrain._io.stack import Pixels, check_decodable

SUFFIXES = (".nd2",)
SIGNATURE = rb"\xda\xce\xbe\x0a"

_FRAME_AXES = f"CYX{COLOUR}"
_UNFINISHED = "was stopped before its last planes were taken, and those are read as black."
_UNCALIBRATED = "has metadata that cannot be read, so sizes are in pixels."


def read(path: Path) -> list[RawImage]:
    import nd2  # slow to import

    with nd2.ND2File(path) as file:
        loops = {axis: n for axis, n in file.sizes.items() if axis not in _FRAME_AXES}
        frame = tuple(file.sizes.get(axis, 1) for axis in _FRAME_AXES)
        frames = _Frames(file, tuple(loops.values()), frame)
        if frames.is_compressed:
            check_decodable(path, frame, file.dtype.itemsize)
        pixels: Pixels = OnDemand((*loops.values(), *frame), file.dtype, frames.read)
        if frame[-1] == 3 and not file.is_legacy:  # stored as blue, green, red
            pixels = flipped(pixels, (len(pixels.shape) - 1,))
        notes = (_UNFINISHED,) * (file.attributes.sequenceCount < math.prod(loops.values()))
        try:
            steps, names = _steps(file), _names(file)
        except Exception:  # nd2 parses all the optics to get them, and each version's differ
            steps, names, notes = {}, [], (*notes, _UNCALIBRATED)
        image = RawImage(
            pixels,
            "".join(axis if axis in "TZ" else SERIES for axis in loops) + _FRAME_AXES,
            *calibration(steps),
            notes=notes,
            is_tagged=True,
            names={"C": names},
            times=_times(file, loops),
        )
    return as_series(image)


def _names(file: Any) -> list[str]:
    with suppress(Exception):  # the oldest files have only a part of this
        return [each.channel.name for each in file.metadata.channels]
    return []


def _times(file: Any, loops: dict[str, int]) -> tuple[float, ...]:
    with suppress(Exception):  # it may have no T, or have been stopped
        step = math.prod(list(loops.values())[list(loops).index("T") + 1 :])
        frames = map(file.frame_metadata, range(0, loops["T"] * step, step))
        return rising([each.channels[0].time.relativeTimeMs / 1000 for each in frames])
    return ()


def _steps(file: Any) -> dict[str, tuple[float, str]]:
    sizes = file.voxel_size()  # 1 where there is none
    if file.is_legacy or not file.metadata.channels:
        is_calibrated = [size != 1 for size in sizes]
    else:
        is_calibrated = file.metadata.channels[0].volume.axesCalibrated
    described = zip("XYZ", sizes, is_calibrated, strict=True)
    steps = {axis: (size, "µm") for axis, size, known in described if known}
    for loop in file.experiment:
        if loop.type in ("TimeLoop", "NETimeLoop"):
            phases = loop.parameters.periods if loop.type == "NETimeLoop" else [loop.parameters]
            if len(periods := {each.periodMs or each.periodDiff.avg for each in phases}) == 1:
                steps["T"] = periods.pop(), "ms"
    return steps


class _Frames:
    """The frames of a file, which is open only during a read. Its reader keeps their places."""

    def __init__(self, file: Any, loops: tuple[int, ...], frame: tuple[int, ...]) -> None:
        self._file, self._loops, self._frame = file, loops, frame
        self._lock = threading.Lock()
        self.is_compressed = file.is_legacy or file.attributes.compressionType == "lossless"

    def read(self, box: Box) -> NDArray[Any]:
        crop, depth = np.empty(shape_of(box), self._file.dtype), len(self._loops)
        places = product(*(range(span.start, span.stop) for span in box[:depth]))
        with self._lock, self._file:
            for plane, place in zip(crop.reshape(-1, *crop.shape[depth:]), places, strict=True):
                number = int(np.ravel_multi_index(place, self._loops)) if place else 0
                plane[:] = self._read_frame(number)[box[depth:]]
        return crop

    def _read_frame(self, number: int) -> NDArray[Any]:
        """Return a frame. An uncompressed one is a view of the file, valid while that is open."""
        read = partial(self._file.read_frame, number)
        return (cached((self, number), read) if self.is_compressed else read()).reshape(self._frame)
