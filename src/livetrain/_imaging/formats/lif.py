"""Leica LIF. Each image of the project is a series, and so is each tile of a tile scan."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._imaging.axes import COLOUR
from livetrain._imaging.formats.arranging import SERIES, as_series
from livetrain._imaging.formats.lazy import OnDemand, cached, mapped
from livetrain._imaging.formats.raw import RawImage, calibration
from livetrain._imaging.stack import Pixels, check_decodable

SUFFIXES = (".lif",)
SIGNATURE = rb"\x70\0\0\0....\x2a....<\0"

_DIMENSIONS = {"1": "X", "2": "Y", "3": "Z", "4": "T"}
_WAVELENGTHS = ("λ", "Λ")


def read(path: Path) -> list[RawImage]:
    import liffile

    found, skipped = list[RawImage](), list[str]()
    with liffile.LifFile(path) as file:
        for number, image in enumerate(file.images):
            is_picture = not image.is_flim and {"Y", "X"} <= set(image.dims)
            if not is_picture or image.nbytes > image.memory_block.size:
                skipped.append(image.name)
                continue
            pixels, steps = _pixels(path, number, image), calibration(_steps(image))
            found += as_series(RawImage(pixels, _axes(image.dims), *steps, is_tagged=True))
    if not found:
        raise BadInput(
            f"{path} holds no whole XY image, only line scans, lifetime data, unfinished scans "
            "or nothing. Export an image as TIFF, as LAS X can."
        )
    if skipped:
        note = (
            f"lies beside scans that are no whole XY images and are left out: {', '.join(skipped)}."
        )
        found[0] = replace(found[0], notes=(note,))
    return found


def _axes(dims: tuple[str, ...]) -> str:
    spectrum = None if "C" in dims else next((dim for dim in dims if dim in _WAVELENGTHS), None)
    return "".join(
        "C" if dim == spectrum else dim if dim in tuple(f"TZCYX{COLOUR}") else SERIES
        for dim in dims
    )


def _steps(image: Any) -> dict[str, tuple[float, str]]:
    """Return the steps. A length runs from the centre of the first pixel to that of the last."""
    described = image.xml_element.findall("Data/Image/ImageDescription/Dimensions/*")
    return {
        _DIMENSIONS[dim.get("DimID")]: (float(dim.get("Length")) / gaps, dim.get("Unit"))
        for dim in described
        if dim.get("DimID") in _DIMENSIONS and (gaps := int(dim.get("NumberOfElements")) - 1)
    }


def _pixels(path: Path, number: int, image: Any) -> Pixels:
    if COLOUR not in image.dims:
        return mapped(path, image.memory_block.offset, image.shape, image.dtype)
    # Colours may be in either order and in padded rows, which liffile undoes for a whole image.
    check_decodable(path, image.shape, image.itemsize)
    decode = partial(_decode, path, number)
    return OnDemand(image.shape, image.dtype, lambda box: cached(decode, decode)[box])


def _decode(path: Path, number: int) -> NDArray[Any]:
    import liffile

    with liffile.LifFile(path) as file:
        return file.images[number].asarray()
