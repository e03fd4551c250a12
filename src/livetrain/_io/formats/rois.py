"""ImageJ's regions of interest, drawn as a label image."""

import math
import re
import zipfile
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi

from livetrain._control import BadInput
from livetrain._io.axes import COLOUR
from livetrain._io.formats.outlines import Drawing, Outline, Ring, from_viewer
from livetrain._io.stack import Stack, check_decodable

SUFFIXES = (".zip", ".roi")
_POLYGONS = (ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED)
_OVERLAYS = (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.IMAGE)
_MOVE, _LINE, _QUADRATIC, _CUBIC, _CLOSE = range(5)  # the steps of a Java path
_POINTS = {_MOVE: 1, _LINE: 1, _QUADRATIC: 2, _CUBIC: 3, _CLOSE: 0}
_CURVE_POINTS = 64


class Rois(Drawing):
    """The n-th area as label n, on an image's grid, unless the ROIs state their labels.

    Attributes
    ----------
    notes : tuple of str
        Whether any ROI was skipped.
    has_classes : bool
        Whether each ROI states the value of its class.
    """

    def __init__(self, path: Path, image: Stack) -> None:
        rois = _read(path)
        areas = [(roi, rings) for roi in rois if (rings := _rings_of(roi))]
        if rois and not areas:
            raise BadInput(
                f"{path} holds only text, lines or points, such as {rois[0].name!r}, which enclose "
                "no object. Draw areas, or use ImageJ's Edit > Selection > Line to Area."
            )
        self.notes = ("holds text, lines or points, which are skipped.",) * (len(areas) < len(rois))
        frames = [_frame(path, roi, image) for roi, _ in areas]
        classes = [_stated(roi, "class") for roi, _ in areas]
        self.has_classes = bool(areas) and None not in classes
        labels = _numbered([_stated(roi, "label") for roi, _ in areas], frames)
        values = [value or 0 for value in classes] if self.has_classes else labels
        placed = (
            rings if _is_on_pixels(roi) else from_viewer(rings, image) for roi, rings in areas
        )
        outlines = list(map(Outline, placed, frames, values))
        super().__init__(path, outlines, image)


def _stated(roi: ImagejRoi, key: str) -> int | None:
    """Return a property that `livetrain measure` writes, and ImageJ keeps."""
    found = re.search(rf"^livetrain_{key}: (-?\d{{1,18}})$", roi.props, re.MULTILINE)
    return int(found[1]) if found else None


def _is_on_pixels(roi: ImagejRoi) -> bool:
    """Whether `livetrain measure` wrote a ROI without turning it for ImageJ, as it once did."""
    return "livetrain_" in roi.props and not _stated(roi, "turned")


def _numbered(stated: Sequence[int | None], frames: Sequence[tuple[int, ...]]) -> list[int]:
    """Give new labels to the ROIs that were drawn or copied since."""
    new, seen, labels = count(max([0, *filter(None, stated)]) + 1), set(), []
    for label, frame in zip(stated, frames, strict=True):
        labels.append(label if label and (label, frame) not in seen else next(new))
        seen.add((label, frame))
    return labels


def _read(path: Path) -> list[ImagejRoi]:
    if path.suffix.lower() == ".roi":
        return [ImagejRoi.frombytes(path.read_bytes())]
    with zipfile.ZipFile(path) as archive:
        files = [e for e in archive.infolist() if not Path(e.filename).name.startswith(".")]
        members = [entry for entry in files if entry.filename.lower().endswith(".roi")]
        if files and not members:
            raise BadInput(f"{path} holds no ImageJ ROIs. Unzip it, and give what it holds.")
        check_decodable(path, [sum(entry.file_size for entry in members)], 1)
        return [ImagejRoi.frombytes(archive.read(entry)) for entry in members]


def _frame(path: Path, roi: ImagejRoi, image: Stack) -> tuple[int, ...]:
    """Return a ROI's place along T and Z. ImageJ counts from 1, and 0 means none."""
    axes = image.order[:-2]
    places = {"Z": roi.z_position, "T": roi.t_position}
    if len(long := [axis for axis in axes if image.size(axis) > 1]) == 1:  # a plain stack
        plain = _plane_of(roi.position, image, long[0])
        places[long[0]] = places.get(long[0]) or max(plain, roi.z_position, roi.t_position)
    if any(not 1 <= places.get(axis, 0) <= image.size(axis) for axis in long):
        raise BadInput(
            f"In {path}, the ROI {roi.name!r} lies on no slice of the stack {image.name}. In "
            "ImageJ's ROI Manager, give each ROI its position."
        )
    return tuple(places[axis] - 1 if axis in long else 0 for axis in axes)


def _plane_of(page: int, image: Stack, axis: str) -> int:
    """Return the place along an axis of a page of a plain stack, where channels may have pages."""
    has_pages = "C" in image.axes[:-1] and COLOUR not in image.said
    channels, length = image.size("C") if has_pages else 1, image.size(axis)
    if not 0 < page <= channels * length:
        return page
    if channels > 1 and image.axes.index("C") > image.axes.index(axis):
        return (page - 1) // channels + 1
    return (page - 1) % length + 1


def _rings_of(roi: ImagejRoi) -> list[Ring]:
    """Return the rings around the pixels that ImageJ fills. Text, lines and points have none."""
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
