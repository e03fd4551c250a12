"""The pixel size in the private tags of MetaMorph, FEI (Thermo Fisher) and Zeiss SEM files."""

from contextlib import suppress
from typing import Any

import tifffile

Steps = dict[str, tuple[Any, str | None]]

_ZEISS_SCREEN = 1024  # the width in pixels that its unnamed pixel size is for


def vendor_steps(file: tifffile.TiffFile) -> Steps:
    """Return a step and a unit for each axis, or nothing if the file has no such tags."""
    # Each version of these programs leaves out other entries.
    with suppress(LookupError, TypeError, ValueError, SyntaxError):
        if file.is_metaseries:
            return _from_metaseries(file)
        if file.is_stk:
            return _from_stk(file.stk_metadata or {})
        if file.is_fei:
            return _from_fei(file.fei_metadata or {})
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
