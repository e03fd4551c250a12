"""The rings around the pixels that ImageJ fills for each kind of ROI."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi

from livetrain._io.formats.outlines import Ring

_POLYGONS = (ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED)
_OVERLAYS = (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.IMAGE)
_MOVE, _LINE, _QUADRATIC, _CUBIC, _CLOSE = range(5)  # the steps of a Java path
_POINTS = {_MOVE: 1, _LINE: 1, _QUADRATIC: 2, _CUBIC: 3, _CLOSE: 0}
_CURVE_POINTS = 64


def rings_of(roi: ImagejRoi) -> list[Ring]:
    """Return a ROI's rings. Text, lines and points have none."""
    if roi.subtype in _OVERLAYS:
        return []
    if roi.multi_coordinates is not None:
        return _path(roi.multi_coordinates.tolist())
    if roi.roitype in _POLYGONS:
        ring = np.asarray(roi.coordinates(), float)[:, ::-1]
        if len(ring) < 3:
            return []
        return [_spline(ring) if roi.options & ROI_OPTIONS.SPLINE_FIT else ring]
    if roi.roitype not in (ROI_TYPE.RECT, ROI_TYPE.OVAL):
        return []
    low, high = np.array([(roi.top, roi.left), (roi.bottom, roi.right)], float)
    if roi.roitype == ROI_TYPE.OVAL:
        return [_rounded(low, high, (high - low) / 2)]
    return [_rounded(low, high, np.minimum(max(0, roi.rounded_rect_arc_size), high - low) / 2)]


def _rounded(low: NDArray[Any], high: NDArray[Any], radii: NDArray[Any]) -> Ring:
    """Return a box whose corners are quarters of an ellipse, exact at each row's centre."""
    if not radii.all():
        return np.array([low, (low[0], high[1]), high, (high[0], low[1])])
    y = np.array([low[0], *np.arange(low[0] + 0.5, high[0]), high[0]])
    into_corner = np.maximum(0, np.maximum(low[0] + radii[0] - y, y - high[0] + radii[0]))
    inset = radii[1] * (1 - np.sqrt(np.maximum(0, 1 - (into_corner / radii[0]) ** 2)))
    left, right = np.column_stack([y, low[1] + inset]), np.column_stack([y, high[1] - inset])
    return np.concatenate([left, right[::-1]])


def _path(numbers: list[float]) -> list[Ring]:
    """Follow a composite's steps. roifile's own method refuses curves."""
    rings, at = list[list[Any]](), 0
    while at < len(numbers):
        step = int(numbers[at])
        end = at + 1 + 2 * _POINTS[step]
        points = [(numbers[index + 1], numbers[index]) for index in range(at + 1, end, 2)]
        if step == _MOVE:
            rings.append(points)
        elif step == _CLOSE:
            rings.append(rings[-1][:1])
        else:
            rings[-1].extend(points if step == _LINE else _bezier([rings[-1][-1], *points]))
        at = end
    return [np.array(ring, float) for ring in rings if len(ring) > 2]


def _bezier(points: list[Any]) -> NDArray[Any]:
    degree, along = len(points) - 1, np.linspace(0, 1, _CURVE_POINTS + 1)[1:]
    weights = [
        math.comb(degree, k) * along**k * (1 - along) ** (degree - k) for k in range(degree + 1)
    ]
    return np.transpose(weights) @ np.array(points)


def _spline(knots: Ring) -> Ring:
    """Return the closed spline of Fit Spline. The file holds only its knots."""
    from scipy.interpolate import CubicSpline  # slow to import

    closed = np.concatenate([knots, knots[:1]])
    lengths = np.hypot(*np.diff(closed, axis=0).T)
    places = np.concatenate([[0], np.cumsum(np.maximum(np.sqrt(lengths), 1e-3))])
    count = max(100, min(int(lengths.sum() / 2), 2**20))
    return CubicSpline(places, closed, bc_type="periodic")(np.linspace(0, places[-1], count))
