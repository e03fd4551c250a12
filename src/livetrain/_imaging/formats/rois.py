"""ImageJ's regions of interest, drawn as a label image."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from roifile import ROI_TYPE, ImagejRoi
from skimage import draw

from livetrain._control import BadInput
from livetrain._imaging.regions import Box, shape_of, start_of
from livetrain._imaging.stack import Stack, check_decodable, describe

SUFFIXES = (".zip", ".roi")

_AREAS = (ROI_TYPE.POLYGON, ROI_TYPE.RECT, ROI_TYPE.OVAL, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED)


class Rois:
    """The n-th ROI as label n, on an image's grid. Only the boxes that are read are drawn."""

    dtype = np.dtype(np.uint32)

    def __init__(self, path: Path, image: Stack) -> None:
        self.shape = image.extent
        rois = _read(path)
        if odd := [roi for roi in rois if roi.roitype not in _AREAS]:
            raise BadInput(
                f"{path} holds {len(odd)} lines or points, such as {odd[0].name!r}, which "
                "enclose no object. Delete them in ImageJ's ROI Manager."
            )
        self._outlines = [_outlines(roi) for roi in rois]
        self._frames = [_frame(path, roi, image) for roi in rois]
        corners = [np.concatenate(outlines) for outlines in self._outlines]
        self._low, self._high = (
            np.reshape([pick(each, axis=0) for each in corners], (-1, 2))
            for pick in (np.min, np.max)
        )
        if ((self._low >= self.shape[-2:]) | (self._high <= 0)).any():
            raise BadInput(
                f"{path} has ROIs outside {image.name}, which is {describe(self.shape)}. Use "
                "ROIs that were drawn on this image."
            )

    def __getitem__(self, box: Box) -> NDArray[np.uint32]:
        labels = np.zeros(shape_of(box), self.dtype)
        start, size = np.array(start_of(box)), np.array(labels.shape)
        low = np.maximum(np.floor(self._low).astype(int) - start[-2:], 0)
        high = np.minimum(np.ceil(self._high).astype(int) - start[-2:], size[-2:])
        for index in np.flatnonzero((low < high).all(axis=1)):
            frame = self._frames[index] - start[:-2]
            if ((frame >= 0) & (frame < size[:-2])).all():
                origin = start[-2:] + low[index] + 0.5  # a pixel counts if its centre is inside
                inside = np.zeros(high[index] - low[index], bool)
                for outline in self._outlines[index]:  # a second one may be a hole
                    inside ^= draw.polygon2mask(inside.shape, outline - origin)
                labels[(*frame, *map(slice, low[index], high[index]))][inside] = index + 1
        return labels


def _read(path: Path) -> list[ImagejRoi]:
    if path.suffix.lower() == ".roi":
        return [ImagejRoi.frombytes(path.read_bytes())]
    with zipfile.ZipFile(path) as archive:
        files = [e for e in archive.infolist() if not Path(e.filename).name.startswith(".")]
        members = [entry for entry in files if entry.filename.lower().endswith(".roi")]
        if files and not members:
            raise BadInput(f"{path} holds no ImageJ ROIs. If it holds label images, unzip it.")
        check_decodable(path, [sum(entry.file_size for entry in members)], 1)
        return [ImagejRoi.frombytes(archive.read(entry)) for entry in members]


def _outlines(roi: ImagejRoi) -> list[NDArray[Any]]:
    """Return closed outlines as (y, x)."""
    if roi.composite or roi.roitype not in (ROI_TYPE.RECT, ROI_TYPE.OVAL):
        return [np.asarray(part, float)[:, ::-1] for part in roi.coordinates(multi=True)]
    low, high = np.array([(roi.top, roi.left), (roi.bottom, roi.right)], float)
    if roi.roitype == ROI_TYPE.RECT:
        return [np.array([low, (low[0], high[1]), high, (high[0], low[1])])]
    angles = np.linspace(0, 2 * np.pi, 180)
    return [(low + high + (high - low) * np.transpose([np.sin(angles), np.cos(angles)])) / 2]


def _frame(path: Path, roi: ImagejRoi, image: Stack) -> NDArray[np.int_]:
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
    return np.array([places[axis] - 1 if axis in long else 0 for axis in axes], int)
