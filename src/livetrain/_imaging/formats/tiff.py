"""TIFF: plain, BigTIFF, ImageJ hyperstacks and OME."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from livetrain._imaging.axes import COLOUR, UNKNOWN
from livetrain._imaging.formats.ome_sizes import check_declared_planes
from livetrain._imaging.formats.raw import RawImage, calibration
from livetrain._imaging.normalising import Normaliser
from livetrain._imaging.stack import LazyPixels, Pixels, check_decodable

SUFFIXES = (".tif", ".tiff", ".btf", ".tf8")
READ_WHOLE_BYTES = 2**26

_SIDE_IMAGES = ("thumbnail", "label", "macro", "overview")  # that slide scanners add
_SIGNS_OF_DAMAGE = re.compile("corrupt|invalid (page )?offset|missing|failed to")
_RESOLUTION_UNITS = {2: "in", 3: "cm", 4: "mm", 5: "µm"}


def read(path: Path) -> list[RawImage]:
    """Return each series of a file."""
    with _opened(path) as file:
        check_declared_planes(path, file)
        # Written page by page, a stack looks like many images.
        alike = len({(series.shape, series.dtype) for series in file.series}) == 1
        if not (file.is_shaped and len(file.series) > 1 and alike and file.series[0].ndim == 2):
            return _series_of(path, file, {})
    with _opened(path, is_shaped=False) as file:
        return _series_of(path, file, {"is_shaped": False})


def is_tiff(path: Path) -> bool:
    """Whether a file with another name, such as a slide scanner's, is a TIFF inside."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(2) in (b"II", b"MM")
    return False


def software_of(path: Path) -> str:
    """Return which program a TIFF says it was written by, or nothing."""
    with suppress(Exception), _opened(path) as file:
        return file.pages.first.software
    return ""


def _series_of(path: Path, file: tifffile.TiffFile, flags: dict[str, bool]) -> list[RawImage]:
    found = []
    for index, series in enumerate(file.series):
        is_side_image = index and not file.is_shaped and series.name.lower() in _SIDE_IMAGES
        # The metadata of an OME file may list the positions in the other files of its set.
        if is_side_image or (file.is_ome and all(not p or p.parent is not file for p in series)):
            continue
        _check_complete(series)
        page, said = series.keyframe, _shaped_metadata(file, index)
        check_decodable(path, page.chunks, series.dtype.itemsize)
        pixels: Pixels
        if series.nbytes <= READ_WHOLE_BYTES:
            pixels = LazyPixels(partial(_decode, path, index, flags))
        else:
            pixels = _Windows(path, series)
        axes, is_tagged = _axes(series), series.kind in ("imagej", "ome") or "axes" in said
        has_palette = page.photometric == tifffile.PHOTOMETRIC.PALETTE and not file.is_imagej
        own = said.get("livetrain", {})
        found.append(
            RawImage(
                pixels,
                axes,
                *calibration(own.get("steps") or _steps(file, series, index)),
                palette=page.colormap.T if has_palette and page.colormap is not None else None,
                known_range=Normaliser(*map(tuple, own["range"])) if "range" in own else None,
                is_tagged=is_tagged,
                is_ambiguous=series.kind == "shaped" and not is_tagged and axes.endswith("SYX"),
                is_lossy=page.compression
                in (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG),
            )
        )
    if not found:
        raise ValueError("it holds no image")
    return found


def _axes(series: tifffile.TiffPageSeries) -> str:
    axes = "".join(axis if axis in "TCZYXS" else UNKNOWN for axis in series.axes.upper())
    if series.keyframe.photometric not in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR):
        return axes.replace(COLOUR, UNKNOWN if "C" in axes else "C")
    return axes


def _shaped_metadata(file: tifffile.TiffFile, index: int) -> dict[str, Any]:
    described = file.shaped_metadata or ()
    return described[index] if index < len(described) else {}


def _steps(file: tifffile.TiffFile, series: Any, index: int) -> dict[str, tuple[Any, str | None]]:
    if series.kind == "ome":
        images = tifffile.xml2dict(file.ome_metadata or "")["OME"]["Image"]
        pixels = (images[index] if isinstance(images, list) else images)["Pixels"]
        steps = {
            axis: (pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "µm"))
            for axis in "ZYX"
        }
        return steps | {"T": (pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit"))}
    page, said = series.keyframe, file.imagej_metadata or _shaped_metadata(file, index)
    named = said.get("unit")
    unit = named or _RESOLUTION_UNITS.get(page.resolutionunit)
    steps = {"T": (said.get("finterval"), said.get("tunit"))}
    if named or "spacing" in said or page.resolution != (1, 1):
        across, down = (1 / dots if dots else None for dots in page.resolution)
        # ImageJ leaves a spacing of 1 out.
        steps["Z"] = said.get("spacing", 1 if named else None), said.get("zunit", named)
        unit = None if page.resolution == (1, 1) and not named else unit
        steps |= {"Y": (down, said.get("yunit", unit)), "X": (across, unit)}
    return steps


def _check_complete(series: tifffile.TiffPageSeries) -> None:
    ends: list[tuple[int, Any]]
    if series.dataoffset is not None:
        ends = [(series.dataoffset + series.nbytes, series.keyframe)]
    else:
        pages = [page for page in series if page is not None]
        if len(pages) < len(series):
            raise EOFError("some of its planes are missing")
        ends = [(np.add(p.dataoffsets, p.databytecounts).max(), p) for p in pages]
    if any(end > page.parent.filehandle.size for end, page in ends):
        raise EOFError("the file ends before its pixels do")


def _decode(path: Path, index: int, flags: dict[str, bool]) -> NDArray[Any]:
    with _opened(path, **flags) as file:
        return file.series[index].asarray()


class _Windows:
    """A large series, read by the box. It keeps no file open: there may be thousands."""

    def __init__(self, path: Path, series: Any) -> None:
        self.shape, self.dtype = series.shape, series.dtype
        self._path = path
        self._offset = None if series.is_multifile else series.dataoffset
        self._stored_type = series.dtype.newbyteorder(series.parent.byteorder)
        self._across = None if series.keyframe.is_tiled else series.axes.index("X")
        self._store: Any = series.aszarr(level=0) if self._offset is None else None

    def __getitem__(self, box: tuple[slice, ...]) -> NDArray[Any]:
        if self._offset is not None:  # mapped anew each time, so that no page stays resident
            mapped = np.memmap(self._path, self._stored_type, "r", self._offset, self.shape)
            return np.array(mapped[box], self.dtype)
        if (across := self._across) is None:
            return self._decode(box)
        # A strip is as wide as the image. Keep the band, for the tiles beside this one.
        global _band
        wanted = self, (*box[:across], slice(None), *box[across + 1 :])
        band = _band if _band and _band[0] == wanted else (wanted, self._decode(wanted[1]))
        _band = band
        return band[1][(slice(None),) * across + (box[across],)]

    def _decode(self, box: tuple[slice, ...]) -> NDArray[Any]:
        import zarr  # slow to import, and only large files need it

        with _decoding, self._store:  # it opens its files again, and this closes them
            return zarr.open(self._store, mode="r")[box]


_decoding = threading.Lock()
_band: tuple[object, NDArray[Any]] | None = None


@contextmanager
def _opened(path: Path, **flags: Any) -> Iterator[tifffile.TiffFile]:
    """Open a file, and raise where tifffile would log damage and go on with fewer planes."""
    thread, damage = threading.get_ident(), list[str]()

    def intercept(record: logging.LogRecord) -> bool:
        message = record.getMessage()
        is_of_ome = "OME series" in message  # whether those planes matter is checked apart
        if record.thread == thread and not is_of_ome and _SIGNS_OF_DAMAGE.search(message):
            damage.append(message)
        return record.thread != thread

    tifffile.logger().addFilter(intercept)
    try:
        with tifffile.TiffFile(path, **flags) as file:
            yield file
    finally:
        tifffile.logger().removeFilter(intercept)
    if damage:
        raise ValueError(damage[0])
