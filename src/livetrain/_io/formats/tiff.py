"""TIFF: plain, BigTIFF, ImageJ hyperstacks, OME, Micro-Manager, MetaMorph and Zeiss LSM."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import tifffile
from numpy.typing import NDArray

from livetrain._io.axes import COLOUR, UNKNOWN
from livetrain._io.formats.arranging import SERIES, as_series, upright
from livetrain._io.formats.ome_xml import check_declared_planes, shared_xml
from livetrain._io.formats.raw import RawImage, calibration
from livetrain._io.formats.tiff_calibration import ome_times, steps_of, with_imagej_values
from livetrain._io.formats.tiff_colours import with_colours_of
from livetrain._io.formats.tiff_damage import check_complete, refusing_damage
from livetrain._io.formats.tiff_names import names_of
from livetrain._io.lazy import mapped
from livetrain._io.normalising import Normaliser
from livetrain._io.stack import LazyPixels, Pixels, check_decodable

SUFFIXES = (".tif", ".tiff", ".btf", ".tf8", ".lsm", ".stk")
SIGNATURE = rb"II[*+]\0|MM\0[*+]"
READ_WHOLE_BYTES = 2**26

_SIDE_IMAGES = ("thumbnail", "label", "macro", "overview")  # that slide scanners add
_POSITIONS = {"lsm": "PM", "mmstack": "R", "ndtiff": "R"}  # tifffile's letters, by kind of file


def read(path: Path) -> list[RawImage]:
    """Return each series of a file."""
    # Micro-Manager's OME-XML says more than its own index does.
    flags: dict[str, Any] = {"is_mmstack": False, "omexml": shared_xml(path)}
    with _opened(path, **flags) as file:
        check_declared_planes(path, file)
        alike = len({(series.shape, series.dtype) for series in file.series}) == 1
        if file.is_shaped and len(file.series) > 1 and alike and file.series[0].ndim == 2:
            flags["is_shaped"] = False  # written page by page, a stack looks like many images
        elif file.is_micromanager and file.series[0].kind != "ome":
            flags = {}
        else:
            return _series_of(path, file, flags)
    with _opened(path, **flags) as file:
        return _series_of(path, file, flags)


def _series_of(path: Path, file: tifffile.TiffFile, flags: dict[str, Any]) -> list[RawImage]:
    found = list[RawImage]()
    for index, series in enumerate(file.series):
        # The metadata of an OME file may list the positions in the other files of its set.
        is_elsewhere = file.is_ome and all(not p or p.parent is not file for p in series)
        if is_elsewhere or _is_side_image(file, index):
            continue
        check_complete(path, series)
        page, said = series.keyframe, _shaped_metadata(file, index)
        check_decodable(path, page.chunks, series.dtype.itemsize)
        pixels: Pixels
        if series.nbytes <= READ_WHOLE_BYTES:
            pixels = LazyPixels(partial(_decode, path, index, flags))
        elif series.dataoffset is not None and not series.is_multifile:
            stored_type = series.dtype.newbyteorder(file.byteorder)
            pixels = mapped(path, series.dataoffset, series.shape, stored_type)
        else:
            from livetrain._io.formats.tiff_windows import Windows  # zarr is slow to import

            pixels = Windows(series)
        axes = _axes(series)
        is_tagged = series.kind in ("imagej", "ome", *_POSITIONS) or "axes" in said
        is_tinted = file.is_imagej or file.is_lsm
        has_palette = page.photometric == tifffile.PHOTOMETRIC.PALETTE and not is_tinted
        own = said.get("livetrain", {})
        image = RawImage(
            pixels,
            axes,
            *calibration(own.get("steps") or steps_of(file, series, index, said)),
            palette=page.colormap.T if has_palette and page.colormap is not None else None,
            known_range=Normaliser(*map(tuple, own["range"])) if "range" in own else None,
            is_tagged=is_tagged,
            is_ambiguous=series.kind == "shaped" and not is_tagged and axes.endswith("SYX"),
            is_lossy=page.compression in (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG),
            no_data=page.nodata if "GDAL_NODATA" in page.tags else None,
            names=names_of(file, series, index, said),
            times=ome_times(file, index) if series.kind == "ome" else (),
        )
        if series.kind == "imagej":
            image = with_imagej_values(image, file.imagej_metadata or {})
        else:
            image = with_colours_of(page, image, series)
        if {"Y", "X"} <= set(axes):
            image = upright(image, page.tags.valueof("Orientation"))
        found += as_series(image) if series.kind in _POSITIONS else [image]
    if not found:
        raise ValueError("it holds no image")
    return found


def _is_side_image(file: tifffile.TiffFile, index: int) -> bool:
    """Whether a series is only a thumbnail, or a slide's label."""
    series = file.series[index]
    if series.keyframe.is_reduced and not all(each.keyframe.is_reduced for each in file.series):
        return True
    return index > 0 and not file.is_shaped and series.name.lower() in _SIDE_IMAGES


def _axes(series: tifffile.TiffPageSeries) -> str:
    positions = _POSITIONS.get(series.kind, "")
    axes = "".join(
        SERIES if axis in positions else axis if axis in "TCZYXS" else UNKNOWN
        for axis in series.axes.upper()
    )
    if series.keyframe.photometric not in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR):
        return axes.replace(COLOUR, UNKNOWN if "C" in axes else "C")
    return axes


def _shaped_metadata(file: tifffile.TiffFile, index: int) -> dict[str, Any]:
    if not file.is_shaped and (text := file.pages.first.shaped_description):  # each page has one
        said = tifffile.tifffile.shaped_description_metadata(text)
        return {key: said[key] for key in said.keys() - {"axes", "livetrain"}}
    described = file.shaped_metadata or ()
    return described[index] if index < len(described) else {}


def _decode(path: Path, index: int, flags: dict[str, Any]) -> NDArray[Any]:
    with _opened(path, **flags) as file:
        return file.series[index].asarray()


@contextmanager
def _opened(path: Path, **flags: Any) -> Iterator[tifffile.TiffFile]:
    with refusing_damage(), tifffile.TiffFile(path, **flags) as file:
        yield file
