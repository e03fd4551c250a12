"""The calibration of a TIFF, which each kind of TIFF keeps in a place of its own."""

import math
from typing import Any

import tifffile

from livetrain._io.formats.ome_sets import ome_pixels
from livetrain._io.formats.raw import calibration, microns_from_dpi
from livetrain._io.formats.tiff_vendors import Steps, vendor_steps

_METRIC_UNITS = {3: "cm", 4: "mm", 5: "µm"}
_PER_INCH = {None: 1, "in": 1, "cm": 2.54, "mm": 25.4, "µm": 25_400}
_COMMONEST_DPI = (72, 96, 150, 300)
_USUAL_DPI = (72, 75, 96, 100, 120, 144, 150, 180, 200, 240, 300, 350, 400, 600, 1200, 2400)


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
        return _from_ome(file, index)
    if series.kind == "lsm":
        said = file.lsm_metadata or {}
        steps: Steps = {axis: (said.get(f"VoxelSize{axis}"), "m") for axis in "ZYX"}
        return steps | {"T": (said.get("TimeIntervall"), "s")}
    if series.kind != "imagej" and "X" in calibration(steps := vendor_steps(file))[0]:
        return steps
    return _from_tags(series.keyframe, file.imagej_metadata or shaped)


def _from_ome(file: tifffile.TiffFile, index: int) -> Steps:
    said = ome_pixels(file, index).attrib
    keys = {"Z": "PhysicalSizeZ", "Y": "PhysicalSizeY", "X": "PhysicalSizeX", "T": "TimeIncrement"}
    return {
        axis: (_number(said.get(key, "")), said.get(f"{key}Unit", "s" if axis == "T" else "µm"))
        for axis, key in keys.items()
    }


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _from_tags(page: Any, said: dict[str, Any]) -> Steps:
    named = said.get("unit")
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
    # ImageJ leaves a spacing of 1 out.
    steps["Z"] = said.get("spacing", 1 if named else None), said.get("zunit", named)
    return steps | {"Y": (down, said.get("yunit", unit)), "X": (across, unit)}


def _is_usual_dpi(dots: float, per_inch: float) -> bool:
    """Whether a metric resolution is only that of a screen or a printer, converted."""
    return any(abs(dots * per_inch - dpi) < 1.3 for dpi in _USUAL_DPI) and dots % 10 != 0
