"""What a format's reader hands over."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from livetrain._imaging.normalising import Normaliser
from livetrain._imaging.stack import Pixels

_SECONDS = {"ms": 1e-3, "msec": 1e-3, "millisecond": 1e-3, "min": 60, "minute": 60, "hour": 3600}
_UNITS = {
    **dict.fromkeys(["um", "\u03bcm", "\\u00b5m", "micron", "micrometer", "micrometre"], "µm"),
    **{"nanometer": "nm", "millimeter": "mm", "centimeter": "cm", "meter": "m", "inch": "in"},
}
_MICRONS = {"nm": 1e-3, "µm": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6, "in": 25_400.0}


@dataclass(frozen=True)
class Stored:
    """One image of a file, with the axes that its metadata names.

    Attributes
    ----------
    palette : array, optional
        The colour of each pixel value, where those are only indices.
    is_doubtful : bool
        Whether the axes may be the writing library's guess, and not its user's word.
    """

    pixels: Pixels
    axes: str
    spacing: Mapping[str, float] = field(default_factory=dict)
    unit: str | None = None
    palette: NDArray[Any] | None = None
    known_range: Normaliser | None = None
    is_doubtful: bool = False
    is_lossy: bool = False


def calibration(steps: Mapping[str, tuple[Any, str | None]]) -> tuple[dict[str, float], str | None]:
    """Bring each axis's (step, unit) to the unit of X, and time to seconds."""
    unit = _spelled(steps.get("X", (None, None))[1])
    spacing = {}
    for axis, (step, own) in steps.items():
        if step is None or not 0 < float(step) < float("inf"):
            continue
        if axis == "T":
            spacing[axis] = float(step) * _SECONDS.get(_singular(own or ""), 1)
        elif axis in "ZYX":
            ratio = _MICRONS.get(_spelled(own) or "", 0) / _MICRONS.get(unit or "", float("inf"))
            spacing[axis] = float(step) * (ratio or 1)
    return spacing, unit


def _spelled(unit: str | None) -> str | None:
    return _UNITS.get(_singular(unit), unit) if unit and _singular(unit) != "pixel" else None


def _singular(unit: str) -> str:
    return unit.lower().removesuffix("s") if len(unit) > 3 else unit.lower()
