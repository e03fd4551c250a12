"""Writing outlines: as an ImageJ ROI set, or as GeoJSON for QuPath."""

import json
import re
import shutil
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray
from roifile import ROI_TYPE, ImagejRoi

from livetrain._io.classes import LabelClass
from livetrain._io.formats.outlines import to_viewer
from livetrain._io.regions import Box, shape_of, whole
from livetrain._io.stack import Stack
from livetrain._measuring.columns import OnMasks
from livetrain._measuring.frames import Frame
from livetrain._measuring.masks import Mask
from livetrain._measuring.settings import MeasureSettings
from livetrain._measuring.tracing import Polygon, trace, trace_all

SUFFIXES = {"imagej": ".zip", "geojson": ".geojson"}

_IN_MEMORY = 2**26  # bytes
_MOVE_TO, _LINE_TO, _CLOSE = 0, 1, 4  # the steps of a composite ROI's path
_MAX_SHORT = 2**15 - 1  # a plain ROI holds its corners, and their number, in 16 bits


@dataclass(frozen=True)
class Outline:
    """An object or a class on one plane. ``position`` has the plane's T and Z, counted from 0."""

    label: int
    label_class: LabelClass | None
    position: dict[str, int]
    polygons: list[Polygon]


Write = Callable[[Outline], None]


@contextmanager
def writing_outlines(path: Path, image: Stack, settings: MeasureSettings) -> Iterator[OnMasks]:
    """Yield the function that outlines masks, and adds them to the file."""
    writer = _roi_set if settings.outlines == "imagej" else _feature_collection
    with writer(path, image, settings.as_objects) as write:

        def add(frame: Frame, group: Sequence[tuple[int, Box, Mask]]) -> None:
            planes = [(label, *x) for label, box, mask in group for x in _planes(frame, box, mask)]
            if len(group) == 1:
                traced: Iterable[list[Polygon]] = (trace(read, box) for _, _, read, box in planes)
            else:
                boxes = [box for *_, box in planes]
                traced = trace_all([read(whole(shape_of(x))) for *_, read, x in planes], boxes)
            for (label, position, *_), polygons in zip(planes, traced, strict=True):
                if polygons:
                    shown = [to_viewer(polygon, image) for polygon in polygons]
                    label_class = settings.class_of(label) or frame.object_classes.get(label)
                    write(Outline(label, label_class, position, shown))

        yield add


def _planes(
    frame: Frame, box: Box, mask: Mask
) -> Iterator[tuple[dict[str, int], Callable[[Box], Any], Box]]:
    """Yield each one's position, what reads it, and its box."""

    def read_slice(z: int, part: Box) -> Any:
        return mask[(slice(z, z + 1), *part)][0]

    if len(box) == 2:
        yield frame.position, mask.__getitem__, box
        return
    for z in range(mask.shape[0]):
        yield frame.position | {"Z": box[0].start + z}, partial(read_slice, z), box[1:]


@contextmanager
def _roi_set(path: Path, image: Stack, as_objects: bool) -> Iterator[Write]:
    """Write a zip with a ROI for each outline."""
    key = "label" if as_objects else "class"

    def write(outline: Outline) -> None:
        roi = _as_roi([ring for polygon in outline.polygons for ring in polygon])
        places = {axis: at + 1 for axis, at in outline.position.items()}
        if len(places) == 1 and image.channels == 1:  # ImageJ opens it as a plain stack
            (roi.position,) = places.values()
        else:
            roi.z_position, roi.t_position = places.get("Z", 0), places.get("T", 0)
        words = [str(outline.label), *(f"{axis.lower()}{at}" for axis, at in places.items())]
        if named := outline.label_class:
            # The name is also a file's, and roifile miscounts characters beyond 16 bits.
            words.insert(1, re.sub(r"[^\w .+-]|[^\0-\uffff]", "_", named.name))
            roi.stroke_color = bytes([255, *_rgb(named)])
        roi.name, roi.props = " ".join(words), f"livetrain_{key}: {outline.label}\n"
        roi.props += "livetrain_turned: 1\n" * (image.orientation != 1)
        entry = zipfile.ZipInfo(f"{roi.name}.roi")  # with no date, so the same labels give the same
        archive.writestr(entry, roi.tobytes())

    # It goes back to each entry's header, which on the disk would take most of the time.
    with SpooledTemporaryFile(_IN_MEMORY, dir=str(path.parent)) as waiting:
        with zipfile.ZipFile(waiting, "w") as archive:
            yield write
        waiting.seek(0)
        with path.open("wb") as file:
            shutil.copyfileobj(waiting, file)


def _as_roi(rings: list[NDArray[np.int32]]) -> ImagejRoi:
    corners = np.concatenate(rings)
    (left, top), (right, bottom) = corners.min(axis=0).tolist(), corners.max(axis=0).tolist()
    roi = ImagejRoi(left=left, top=top, right=right, bottom=bottom)
    if len(rings) == 1 and max(right, bottom, len(corners)) <= _MAX_SHORT:
        roi.roitype, roi.n_coordinates = ROI_TYPE.TRACED, len(corners)
        roi.integer_coordinates = corners - (left, top)
    else:
        path = np.concatenate([_as_path(ring) for ring in rings])
        roi.roitype, roi.shape_roi_size, roi.multi_coordinates = ROI_TYPE.RECT, len(path), path
    return roi


def _as_path(ring: NDArray[np.int32]) -> NDArray[np.float32]:
    steps = np.column_stack([np.full(len(ring), _LINE_TO), ring])
    steps[0, 0] = _MOVE_TO
    return np.append(steps, _CLOSE).astype(np.float32)


@contextmanager
def _feature_collection(path: Path, image: Stack, as_objects: bool) -> Iterator[Write]:
    """Write GeoJSON with a feature for each outline, piece by piece."""
    separators = chain(["\n"], repeat(",\n"))

    def write(outline: Outline) -> None:
        is_single = len(outline.polygons) == 1
        geometry: dict[str, Any] = {"type": "Polygon" if is_single else "MultiPolygon"}
        if place := outline.position:
            geometry["plane"] = {"c": -1, "z": place.get("Z", 0), "t": place.get("T", 0)}
        properties = _properties(outline, image, as_objects)
        feature = {"type": "Feature", "properties": properties, "geometry": geometry}
        # The corners of a class may be millions, so they are never all Python lists at once.
        file.write(f'{next(separators)}{_json(feature).removesuffix("}}")},"coordinates":')
        for number, polygon in enumerate(outline.polygons):
            file.write("" if is_single else "," if number else "[")
            rings = (_json([*ring.tolist(), ring[0].tolist()]) for ring in polygon)
            file.write(f"[{','.join(rings)}]")
        file.write("}}" if is_single else "]}}")

    with path.open("w", encoding="ascii", newline="") as file:
        file.write('{"type":"FeatureCollection","features":[')
        yield write
        file.write("\n]}\n")


def _properties(outline: Outline, image: Stack, as_objects: bool) -> dict[str, Any]:
    kind = "detection" if as_objects else "annotation"
    properties: dict[str, Any] = {"objectType": kind, "label": outline.label}
    if image.orientation != 1:
        properties["turned"] = True
    if as_objects:
        properties["name"] = str(outline.label)
    if named := outline.label_class:
        properties["classification"] = {"name": named.name, "color": _rgb(named)}
    elif not as_objects:
        properties["classification"] = {"name": str(outline.label)}
    return properties


def _json(data: Any) -> str:
    return json.dumps(data, separators=(",", ":"))


def _rgb(label_class: LabelClass) -> list[int]:
    return list(bytes.fromhex(label_class.colour.removeprefix("#")))[:3]
