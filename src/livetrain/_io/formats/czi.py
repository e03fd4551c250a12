"""Zeiss CZI. Each scene is a series, with its tiles in their places, at the finest level."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._io.axes import COLOUR
from livetrain._io.channels import real_names
from livetrain._io.formats.arranging import as_series
from livetrain._io.formats.raw import RawImage, calibration
from livetrain._io.lazy import cached, mapped
from livetrain._io.regions import Box, box_at, shape_of, start_of
from livetrain._io.stack import check_decodable

SUFFIXES = (".czi",)
SIGNATURE = rb"ZISRAWFILE"

_AXES = "TZCYX"
_UNCOMPRESSED, _JPEG, _LZW, _JPEG_XR, _ZSTD, _ZSTD_WITH_HEADER = 0, 1, 2, 4, 5, 6
_EXPORT = "Export it as OME-TIFF, as ZEN can."


def read(path: Path) -> list[RawImage]:
    import czifile  # slow to import

    with czifile.CziFile(str(path), multifile=False) as file:
        entries = file.subblock_directory
        if file.header.file_part or any(entry.file_part for entry in entries):
            raise BadInput(f"{path} is a CZI that is split over several files. {_EXPORT}")
        root = ElementTree.fromstring((file.metadata() or "<none/>").rstrip("\0"))
    steps, names = calibration(_steps(root)), _names(root)
    finest = [e for e in entries if not e.pyramid_type and e.stored_shape >= e.shape] or entries
    scenes = defaultdict[tuple[Any, ...], list[_Block]](list)
    for entry in sorted(finest, key=lambda entry: entry.mosaic_index or 0):
        place = dict(zip(entry.axes, entry.start, strict=True))
        # Views, phases, illuminations and the like are separate images too.
        others = sorted((a, at) for a, at in place.items() if at and a not in f"{_AXES}S")
        scenes[place.get("S", 0), entry.shape[-1], *others].append(_Block.of(path, entry))
    found = list[RawImage]()
    for _, blocks in sorted(scenes.items()):
        image = RawImage(_Scene(path, blocks), _AXES + COLOUR, *steps, is_tagged=True)
        channels = [block.start[_AXES.index("C")] for block in blocks]
        own = names[min(channels) : max(channels) + 1]
        found += as_series(replace(image, has_alpha=True, names={"C": own}))
    return found


def _names(root: ElementTree.Element) -> list[str]:
    """Return each channel's name, or its dye where it is only named after its detector."""
    channels = root.findall("Metadata/Information/Image/Dimensions/Channels/Channel")
    given = (real_names([each.get("Name"), each.findtext("Fluor")]) for each in channels)
    return [next(filter(None, names), "") for names in given]


def _steps(root: ElementTree.Element) -> dict[str, tuple[float, str]]:
    places = {axis: (f"Scaling/Items/Distance[@Id='{axis}']/Value", "m") for axis in "ZYX"}
    places["T"] = "Information/Image/Dimensions/T/Positions/Interval/Increment", "s"
    return {
        axis: (step, unit)
        for axis, (place, unit) in places.items()
        if (step := float(root.findtext(f"Metadata/{place}") or 0))
    }


@dataclass(frozen=True, slots=True)
class _Block:
    """A subblock: usually one plane of one tile. Its shapes are along TZCYX and the colours."""

    position: int
    compression: int
    dtype: np.dtype[Any]
    start: tuple[int, ...]
    shape: tuple[int, ...]
    stored_shape: tuple[int, ...]

    @classmethod
    def of(cls, path: Path, entry: Any) -> "_Block":
        def along_axes(values: tuple[int, ...], default: int) -> tuple[int, ...]:
            by_axis = dict(zip(entry.axes, values, strict=True))
            return (*(by_axis.get(axis, default) for axis in _AXES), values[-1])

        if entry.compression not in (
            _UNCOMPRESSED,
            _JPEG,
            _LZW,
            _JPEG_XR,
            _ZSTD,
            _ZSTD_WITH_HEADER,
        ):
            raise BadInput(f"{path} is compressed in a way that livetrain cannot read. {_EXPORT}")
        dtype, stored_shape = np.dtype(entry.dtype).base, along_axes(entry.stored_shape, 1)
        if entry.compression != _UNCOMPRESSED:
            check_decodable(path, stored_shape, dtype.itemsize)
        start, shape = along_axes(entry.start, 0), along_axes(entry.shape, 1)
        return cls(entry.file_position, entry.compression, dtype, start, shape, stored_shape)


class _Scene:
    """Blocks at their places. Where tiles overlap, the later one is on top, as in ZEN."""

    def __init__(self, path: Path, blocks: list[_Block]) -> None:
        self._path, self._blocks = path, blocks
        starts = np.array([block.start for block in blocks])
        self._low = starts - starts.min(axis=0)
        self._high = self._low + [block.shape for block in blocks]
        self.shape = tuple(self._high.max(axis=0).tolist())
        self.dtype = np.result_type(*{block.dtype for block in blocks})

    def __getitem__(self, box: Box) -> NDArray[Any]:
        box = tuple(slice(*span.indices(n)[:2]) for span, n in zip(box, self.shape, strict=True))
        crop, start = np.zeros(shape_of(box), self.dtype), np.array(start_of(box))
        low, high = np.maximum(self._low, start), np.minimum(self._high, start + crop.shape)
        for index in np.flatnonzero((low < high).all(axis=1)):
            size = high[index] - low[index]
            inner = box_at(low[index] - self._low[index], size)
            crop[box_at(low[index] - start, size)] = self._read(self._blocks[index], inner)
        return crop

    def _read(self, block: _Block, box: Box) -> NDArray[Any]:
        import czifile

        with tifffile.FileHandle(self._path) as file:
            segment = czifile.Segment(file, block.position).data()
            if block.compression == _UNCOMPRESSED and block.stored_shape == block.shape:
                pixels = mapped(self._path, segment.data_offset, block.shape, block.dtype)
                return _as_rgb(pixels[(*box[:-1], slice(None))])[..., box[-1]]
            return cached((self, block.position), partial(_decode, block, segment))[box]


def _decode(block: _Block, segment: Any) -> NDArray[Any]:
    """Decode a block. czifile's releases for Python 3.11 fail on LZW and know no Zstandard."""
    data = segment.data(raw=True)
    if block.compression in (_JPEG, _JPEG_XR):
        decode = (
            imagecodecs.jpeg8_decode if block.compression == _JPEG else imagecodecs.jpegxr_decode
        )
        pixels = decode(data).reshape(block.stored_shape)
    else:
        values = np.frombuffer(_decompress(data, block.compression), block.dtype)
        pixels = _as_rgb(values.reshape(block.stored_shape))
    if block.stored_shape == block.shape:
        return pixels
    pairs = zip(block.shape, block.stored_shape, strict=True)
    return pixels[np.ix_(*(np.arange(n) * stored // n for n, stored in pairs))]


def _decompress(data: bytes, compression: int) -> Any:
    if compression == _ZSTD_WITH_HEADER:  # its length, and maybe a flag: the low bytes come first
        header, plain = data[: data[0]], imagecodecs.zstd_decode(data[data[0] :])
        is_split = len(header) == 3 and header[2] & 1
        return np.frombuffer(plain, np.uint8).reshape(2, -1).T.tobytes() if is_split else plain
    if compression == _ZSTD:
        return imagecodecs.zstd_decode(data)
    return imagecodecs.lzw_decode(data) if compression == _LZW else data


def _as_rgb(bgr: NDArray[Any]) -> NDArray[Any]:
    return bgr[..., [2, 1, 0, 3][: bgr.shape[-1]]] if bgr.shape[-1] > 1 else bgr
