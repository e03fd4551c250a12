"""Leica LIF. Each image of the project is a series, and so is each tile of a tile scan."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._io.axes import COLOUR
from livetrain._io.formats.arranging import SERIES, as_series
from livetrain._io.formats.raw import RawImage, calibration
from livetrain._io.lazy import OnDemand, cached, mapped
from livetrain._io.stack import Pixels, check_decodable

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
            axes, names = _axes(image.dims), {"C": _names(image.xml_element)}
            found += as_series(RawImage(pixels, axes, *steps, is_tagged=True, names=names))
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


def _names(element: Any) -> list[str]:
    """Return the dyes: from the channels, or in older files from the detectors or the camera."""
    channels = element.findall("Data/Image/ImageDescription/Channels/ChannelDescription")
    channels.sort(key=lambda channel: int(channel.get("BytesInc", 0)))
    own = [channel.findtext("ChannelProperty[Key='DyeName']/Value") for channel in channels]
    hardware = "Data/Image/Attachment[@Name='HardwareSetting']"
    scans = element.findall(f"{hardware}//LDM_Block_Sequential_List/ATLConfocalSettingDefinition")
    main = element.findall(f"{hardware}/ATLConfocalSettingDefinition")
    camera = element.findall(f"{hardware}/ATLCameraSettingDefinition//WideFieldChannelInfo")
    filters = [each.get("UserDefName") or each.get("FluoCubeName") for each in camera]
    for names in (own, _dyes(scans or main), filters):
        if any(names) and len(names) == len(channels):
            return [(name or "").removeprefix("Leica/") for name in names]
    return []


def _dyes(scans: list[Any]) -> list[str | None]:
    """Return the dye of each detector that is on, scan after scan."""
    found = list[str | None]()
    for scan in scans:
        dyes = {band.get("Channel"): band.get("DyeName") for band in scan.iter("MultiBand")}
        active = scan.findall("DetectorList/Detector[@IsActive='1']")
        found += [dyes.get(detector.get("Channel")) for detector in active]
    return found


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
