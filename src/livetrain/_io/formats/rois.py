"""ImageJ's regions of interest, drawn as a label image."""

import re
import zipfile
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from roifile import ImagejRoi

from livetrain._control import BadInput
from livetrain._io.formats.outlines import Drawing, Outline
from livetrain._io.formats.roi_shapes import rings_of
from livetrain._io.formats.turning import from_viewer
from livetrain._io.stack import Stack, check_decodable

SUFFIXES = (".zip", ".roi")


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
        areas = [(roi, rings) for roi in rois if (rings := rings_of(roi))]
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
    found = re.search(rf"^livetrain_{key}: (\d{{1,9}})$", roi.props, re.MULTILINE)
    return int(found[1]) if found else None


def _is_on_pixels(roi: ImagejRoi) -> bool:
    """Whether `livetrain measure` wrote a ROI without turning it for ImageJ, as it once did."""
    return "livetrain_" in roi.props and not _stated(roi, "turned")


def _numbered(stated: Sequence[int | None], frames: Sequence[tuple[int, ...]]) -> list[int]:
    """Give new labels to the ROIs that were drawn or copied since."""
    new, seen, labels = count(max(filter(None, stated), default=0) + 1), set(), []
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
        plain = -(-roi.position // (1 if image.axes.endswith("C") else image.size("C")))  # not RGB
        places[long[0]] = places.get(long[0]) or max(plain, roi.z_position, roi.t_position)
    if any(not 1 <= places.get(axis, 0) <= image.size(axis) for axis in long):
        raise BadInput(
            f"In {path}, the ROI {roi.name!r} lies on no slice of the stack {image.name}. In "
            "ImageJ's ROI Manager, give each ROI its position."
        )
    return tuple(places[axis] - 1 if axis in long else 0 for axis in axes)
