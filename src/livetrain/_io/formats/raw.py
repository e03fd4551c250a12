"""What a format's reader hands over."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf
from typing import Any

from numpy.typing import NDArray

from livetrain._io.normalising import Normaliser
from livetrain._io.stack import MICRONS, Pixels

_SECONDS = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86_400.0}
# The commonest spellings, for which pint need not be loaded, and those that it reads otherwise.
_SPELLINGS = dict.fromkeys(("um", "micron", "micrometer"), "µm") | dict.fromkeys("aå", "Å")
_FINEST_PRINT_DPI = 2401


@dataclass(frozen=True)
class RawImage:
    """One image of a file, with the axes that its metadata names.

    Attributes
    ----------
    palette : array, optional
        The colour of each pixel value, where those are only indices.
    is_tagged : bool
        Whether the file names its axes, as opposed to having only rows and columns.
    has_alpha : bool
        Whether a fourth colour is certain to be transparency.
    is_ambiguous : bool
        Whether the axes may be the writing library's guess, and not its user's word.
    orientation : int
        The orientation tag that turns the image as Fiji and QuPath show it into these pixels.
        0 if they show other planes.
    scale, applied : (float, float), optional
        An intensity is the first plus the second times the stored value: what is still to be
        applied to the pixels, and what has been. Labels are not scaled.
    may_be_channels : bool
        Whether the format's users also keep channels along its T axis.
    no_data : float, optional
        The value that the file gives to pixels that hold no measurement.
    directions : mapping
        For X, Y and Z, the side of the body that each points to: one of LR, PA and IS.
    centre : tuple of float
        Where its middle lies in the scanner, if it has ``directions``.
    names : mapping
        What the file calls each place along an axis. They count if that is read as channels.
    times : tuple of float
        When each frame was taken, in seconds, if the file records that.
    """

    pixels: Pixels
    axes: str
    spacing: Mapping[str, float] = field(default_factory=dict)
    unit: str | None = None
    palette: NDArray[Any] | None = None
    known_range: Normaliser | None = None
    notes: tuple[str, ...] = ()
    is_tagged: bool = False
    has_alpha: bool = False
    is_ambiguous: bool = False
    is_lossy: bool = False
    orientation: int = 1
    scale: tuple[float, float] | None = None
    applied: tuple[float, float] | None = None
    may_be_channels: bool = False
    no_data: float | None = None
    directions: Mapping[str, str] = field(default_factory=dict)
    centre: tuple[float, ...] = ()
    names: Mapping[str, Sequence[object]] = field(default_factory=dict)
    times: tuple[float, ...] = ()


def calibration(steps: Mapping[str, tuple[Any, Any]]) -> tuple[dict[str, float], str | None]:
    """Bring each axis's (step, unit) to one unit, and time to seconds. Drop what is unclear."""
    unit = _spelled(steps.get("X", (None, None))[1])
    unit = {"m": "µm", "pm": "nm", "Å": "nm"}.get(unit or "", unit)  # as TIFF tags can hold them
    spacing = {}
    for axis, (step, written) in steps.items():
        own = _spelled(written)
        if axis == "T":
            factor = _SECONDS.get(own or "s", 0)
        else:
            factor = 1 if own == unit else MICRONS.get(own or "", 0) / MICRONS.get(unit or "", inf)
        if axis in "TZYX" and isinstance(step, int | float) and 0 < abs(step) * factor < inf:
            spacing[axis] = float(f"{abs(step) * factor:.15g}")  # 0.1, and not 0.09999999999999999
    return {axis: spacing[axis] for axis in "TZYX" if axis in spacing}, unit


def rising(times: Sequence[float]) -> tuple[float, ...]:
    """Return the times of frames, unless they stand still: some programs write 0 for all."""
    return tuple(times) if all(a < b for a, b in pairwise(times)) else ()


def microns_from_dpi(dots: float) -> float | None:
    """Return a pixel's width, unless the resolution is only that of a screen or a printer."""
    return MICRONS["in"] / float(dots) if dots > _FINEST_PRINT_DPI else None


def _spelled(unit: Any) -> str | None:
    if not isinstance(unit, str) or unit.lower() in ("", "pixel", "pixels"):
        return None
    unit = re.sub(r"\\u([0-9A-Fa-f]{4})", lambda code: chr(int(code[1], 16)), unit)  # from ImageJ
    word = unit.lower().replace("\u03bc", "µ")
    known = _SECONDS | MICRONS
    symbol = _SPELLINGS.get(word.removesuffix("s")) or (word if word in known else _symbol_of(word))
    return symbol if symbol in known else unit  # "px" and "au" are no lengths in an image


def _symbol_of(word: str) -> str:
    import pint  # it takes most of a second

    with suppress(pint.PintError):
        return unicodedata.normalize(
            "NFC", pint.get_application_registry().get_symbol(word)
        ).replace("\u03bc", "µ")
    return ""
