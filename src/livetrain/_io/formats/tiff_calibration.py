"""A TIFF's pixel size and scale of values, which each kind of TIFF keeps in a place of its own."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import tifffile

from livetrain._io.axes import COLOUR
from livetrain._io.formats.arranging import calibrated
from livetrain._io.formats.ome_xml import ome_pixels
from livetrain._io.formats.raw import RawImage, calibration, microns_from_dpi, rising
from livetrain._io.regions import middle_of, padded, whole

_METRIC_UNITS = {3: "cm", 4: "mm", 5: "µm"}
_PER_INCH = {None: 1, "in": 1, "cm": 2.54, "mm": 25.4, "µm": 25_400}
_COMMONEST_DPI = (72, 96, 150, 300)
_USUAL_DPI = (72, 75, 96, 100, 120, 144, 150, 180, 200, 240, 300, 350, 400, 600, 1200, 2400)
Steps = dict[str, tuple[Any, str | None]]

_ZEISS_SCREEN = 1024  # the width in pixels that its unnamed pixel size is for
_STRAIGHT_LINE, _NONE = 0, 20  # ImageJ's numbers for its functions
_SIGNED = -(2**15), 1
_NOT_APPLIED = (
    "has a calibration curve from ImageJ that is no rising straight line, and is read without it. "
    "To measure calibrated values, convert it to 32-bit in ImageJ."
)


def steps_of(file: tifffile.TiffFile, series: Any, index: int, shaped: dict[str, Any]) -> Steps:
    """Return a step and a unit for each axis. ``shaped`` is tifffile's own description."""
    steps = _described(file, series, index, shaped)
    spacing, unit = calibration(steps)
    # ImageJ and Bio-Formats take a screen's or a printer's dpi for a calibration, and save it.
    if "X" in spacing and _is_a_dot(spacing["X"], unit):
        return {axis: step for axis, step in steps.items() if axis == "T"}
    return steps


def _is_a_dot(width: float, unit: str | None) -> bool:
    dpi = _PER_INCH.get(unit, 0) / width
    # In a metric unit, only those are telling that no microscope or scanner has by chance.
    usual = _USUAL_DPI if unit == "in" else _COMMONEST_DPI
    return any(math.isclose(dpi, each, rel_tol=2e-4) for each in usual)


def _described(file: tifffile.TiffFile, series: Any, index: int, shaped: dict[str, Any]) -> Steps:
    if series.kind == "ome":
        steps, tags = _from_ome(file, index), _from_tags(series, {})
        is_in_tags = "X" not in calibration(steps)[0] and bool(calibration(tags)[1])
        return steps | {axis: tags[axis] for axis in "YX"} if is_in_tags else steps
    if series.kind == "lsm":
        said = file.lsm_metadata or {}
        steps = {axis: (said.get(f"VoxelSize{axis}"), "m") for axis in "ZYX"}
        return steps | {"T": (said.get("TimeIntervall"), "s")}
    if series.kind != "imagej" and "X" in calibration(steps := _from_vendor(file))[0]:
        return steps
    return _from_tags(series, file.imagej_metadata or shaped)


def _from_ome(file: tifffile.TiffFile, index: int) -> Steps:
    said = ome_pixels(file, index).attrib
    keys = {"Z": "PhysicalSizeZ", "Y": "PhysicalSizeY", "X": "PhysicalSizeX", "T": "TimeIncrement"}
    return {
        axis: (_number(said.get(key, "")), said.get(f"{key}Unit", "s" if axis == "T" else "µm"))
        for axis, key in keys.items()
    }


def ome_times(file: tifffile.TiffFile, index: int) -> tuple[float, ...]:
    """Return when the first plane of each frame was taken."""
    times = dict[float, float]()
    for plane in ome_pixels(file, index).iterfind("{*}Plane"):
        frame, time = (_number(plane.get(key, "")) for key in ("TheT", "DeltaT"))
        seconds = _seconds_in(plane.get("DeltaTUnit"))
        if frame is not None and time is not None and seconds:
            times[frame] = min(time * seconds, times.get(frame, math.inf))
    return rising([times[frame] for frame in sorted(times)])


@lru_cache(maxsize=8)  # each of a film's planes names its unit
def _seconds_in(unit: str | None) -> float | None:
    return calibration({"T": (1, unit)})[0].get("T")


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _from_tags(series: Any, said: dict[str, Any]) -> Steps:
    page, named = series.keyframe, said.get("unit")
    steps: Steps = {"T": (said.get("finterval"), said.get("tunit"))}
    if not (named or "spacing" in said or page.resolution != (1, 1)):
        return steps
    across, down = (1 / dots if dots else None for dots in page.resolution)
    metric = _METRIC_UNITS.get(page.resolutionunit)
    unit, per_inch = named, _PER_INCH[metric]
    if page.parent.is_micromanager and metric and page.resolution != (1, 1):
        # Micro-Manager counts pixels per centimetre, whatever it tells ImageJ.
        across, down = (microns_from_dpi(dots * per_inch) for dots in page.resolution)
        unit = "µm"
    elif not named and page.resolution != (1, 1):
        is_in_inches = page.resolutionunit == tifffile.RESUNIT.INCH
        if is_in_inches and all(map(microns_from_dpi, page.resolution)):
            (across, down), unit = map(microns_from_dpi, page.resolution), "µm"
        elif metric and not _is_usual_dpi(page.resolution[0], per_inch):
            unit = metric
        elif (is_in_inches or metric) and "spacing" not in said:
            return steps
    has_slices = bool(set(series.axes) - set("TCYXS"))  # only then does no spacing mean 1 to ImageJ
    steps["Z"] = said.get("spacing", 1 if named and has_slices else None), said.get("zunit", named)
    return steps | {"Y": (down, said.get("yunit", unit)), "X": (across, unit)}


def _is_usual_dpi(dots: float, per_inch: float) -> bool:
    """Whether a metric resolution is only that of a screen or a printer, converted."""
    return any(abs(dots * per_inch - dpi) < 1.3 for dpi in _USUAL_DPI) and dots % 10 != 0


def _from_vendor(file: tifffile.TiffFile) -> Steps:
    """Read the private tags of MetaMorph, Aperio, FEI (Thermo Fisher) and Zeiss SEM files."""
    # Each version of these programs leaves out other entries.
    with suppress(LookupError, TypeError, ValueError, SyntaxError):
        if file.is_metaseries:
            return _from_metaseries(file)
        if file.is_stk:
            return _from_stk(file.stk_metadata or {})
        if file.is_fei:
            return _from_fei(file.fei_metadata or {})
        if file.is_svs:
            said = tifffile.tifffile.svs_description_metadata(file.pages.first.description)
            return dict.fromkeys("YX", (said["MPP"], "µm"))
        if file.is_sem:
            return _from_zeiss(file.sem_metadata or {}, file.pages.first.imagewidth)
    return {}


def _from_metaseries(file: tifffile.TiffFile) -> Steps:
    said = (file.metaseries_metadata or {})["PlaneInfo"]
    if not said.get("spatial-calibration-state", True):
        return {}
    unit = said["spatial-calibration-units"]
    steps: Steps = {axis: (said[f"spatial-calibration-{axis.lower()}"], unit) for axis in "YX"}
    with suppress(LookupError, ValueError):  # in a stack, each plane says where the focus was
        last = tifffile.tifffile.metaseries_description_metadata(
            file.pages.get(-1).aspage().description
        )
        depth = last["PlaneInfo"]["z-position"] - said["z-position"]
        steps["Z"] = depth / max(1, len(file.pages) - 1), "µm"
    return steps


def _from_stk(said: dict[str, Any]) -> Steps:
    if not said.get("SpatialCalibration", 1):
        return {}
    steps: Steps = {axis: (said[f"{axis}Calibration"], said["CalibrationUnits"]) for axis in "YX"}
    return steps | {"Z": (float(said.get("ZDistance", [0])[0]), "µm")}


def _from_fei(said: dict[str, Any]) -> Steps:
    for section in ("Scan", "EScan", "IScan"):
        if width := (scan := said.get(section, {})).get("PixelWidth"):
            return {"Y": (scan.get("PixelHeight", width), "m"), "X": (width, "m")}
    field, size = said["IRBeam"], said["Image"]  # the navigation camera
    return dict.fromkeys("YX", (field["HFW"] / size["ResolutionX"], "m"))


def _from_zeiss(said: dict[str, Any], width: int) -> Steps:
    unnamed = said.get("", ())
    if "ap_image_pixel_size" in said:
        _, size, unit = said["ap_image_pixel_size"]
    elif len(unnamed) > 3 and unnamed[3]:
        size, unit = unnamed[3] * _ZEISS_SCREEN / width, "m"
    else:
        _, size, unit = said["ap_pixel_size"]
    return dict.fromkeys("YX", (size, unit))


def with_imagej_values(image: RawImage, said: dict[str, Any]) -> RawImage:
    """Give an image the ``scale`` that ImageJ measures it with, and stores signed 16 bits with."""
    function, scale = said.get("cf", _NONE), (said.get("c0"), said.get("c1"))
    if function == _NONE or image.pixels.dtype.kind != "u" or COLOUR in image.axes:
        return image
    is_line = function == _STRAIGHT_LINE and all(isinstance(c, int | float) for c in scale)
    if not is_line or not said["c1"] > 0 or (said.get("zeroclip") and said["c0"] < 0):
        return replace(image, notes=(*image.notes, _NOT_APPLIED))
    image = replace(image, scale=(said["c0"], said["c1"]))
    # Labels may only inherit their image's calibration. Truly signed ones are stored around 2**15.
    shape = image.pixels.shape
    middle = middle_of(whole(shape), padded((64, 64), len(shape), 1))
    is_signed = scale == _SIGNED and np.max(image.pixels[middle]) >= 2**14
    return calibrated(image) if is_signed else image
