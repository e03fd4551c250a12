"""GeoJSON as QuPath writes it: outlines in pixels, with classes and planes."""

import gzip
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from livetrain._control import BadInput
from livetrain._io.axes import IF_WRONG_AXES
from livetrain._io.classes import LabelClass, colour_for
from livetrain._io.formats.outlines import Drawing, Outline, Ring, bounds, from_viewer
from livetrain._io.stack import Stack

SUFFIXES = (".geojson", ".geojson.gz", ".json")
MAX_BYTES = 2**30

_FAR = 10  # times the area
_CELLS = "cell", "PathCellObject"
_DETECTIONS = *_CELLS, "detection", "PathDetectionObject"


@dataclass(frozen=True, eq=False)
class _Feature:
    polygons: list[list[Ring]]
    frame: tuple[int, ...]
    class_name: str | None
    colour: str | None
    kind: Any
    label: int | None


class Annotations:
    """The areas in a file, which can be drawn on its image as objects or as classes.

    Attributes
    ----------
    class_values : dict
        The label value of each class, if the file states them.
    class_colours : dict
        The same for their colours, as #rrggbb.
    """

    def __init__(self, path: Path, image: Stack) -> None:
        self._path, self._image = path, image
        features = [self._parse(each) for each in _features(path, _load(path))]
        self._features = [feature for feature in features if feature.polygons]
        if features and not self._features:
            raise BadInput(
                f"{path} holds only points or lines, which enclose no area. In QuPath, outline "
                "the objects with the brush, wand or polygon tool."
            )
        has_others = len(features) > len(self._features)
        self._notes = ("holds points or lines, which are skipped.",) * has_others
        self.class_names = {each.class_name for each in self._features if each.class_name}
        self.class_colours = {f.class_name: f.colour for f in self._features if f.colour}
        stated = {(each.class_name or "", each.label or 0) for each in self._features}
        is_one_each = len(stated) == len(self.class_names) == len({value for _, value in stated})
        is_one_each &= not any(each.kind in _DETECTIONS for each in self._features)
        self.class_values = dict(stated) if is_one_each and all(map(all, stated)) else {}

    @property
    def has_cells(self) -> bool:
        return any(each.kind in _CELLS for each in self._features)

    @cached_property
    def largest_detection(self) -> float:
        """The area of its box; or 0, unless annotations say where they were looked for."""
        sizes = (x for f, x in self._sizes.items() if f.kind in _DETECTIONS)
        return max(sizes) if self._regions else 0

    def as_objects(self, largest_detection: float = 0) -> Stack:
        """Give each area its own label, or else number them from 1.

        An annotation around detections only says where they were looked for. Where there is such
        a one, in this file or in its set, so does any that is far larger than all detections.
        """
        if self._has_own_labels():
            return self._draw({each: each.label or 0 for each in self._features}, "")
        limit = _FAR * max(largest_detection, self.largest_detection) or np.inf
        objects = [
            feature
            for feature, size in self._sizes.items()
            if feature.kind in _DETECTIONS or (feature not in self._regions and size <= limit)
        ]
        note = "has annotations that say where to detect, which are not taken for objects."
        return self._draw({feature: n for n, feature in enumerate(objects, 1)}, note)

    def as_classes(self, values: Mapping[str, int]) -> Stack:
        """Give each area the value of its class. If there are no classes at all, that is 1."""
        drawn = {
            feature: values[feature.class_name] if feature.class_name and values else 1
            for feature in self._features
            if feature.class_name or not values
        }
        note = "has areas with no class, which are skipped. To use them, set their class in QuPath."
        return self._draw(drawn, note)

    @cached_property
    def _bounds(self) -> tuple[Any, Any]:
        return bounds([[ring for p in f.polygons for ring in p] for f in self._features])

    @cached_property
    def _sizes(self) -> dict[_Feature, float]:
        low, high = self._bounds
        return dict(zip(self._features, (high - low).prod(axis=1).tolist(), strict=True))

    @cached_property
    def _regions(self) -> set[_Feature]:
        """The annotations that lie around detections."""
        (low, high), sizes = self._bounds, np.array(list(self._sizes.values()))
        frames = np.array([feature.frame for feature in self._features], int)
        is_detection = np.array([each.kind in _DETECTIONS for each in self._features], bool)
        middles = (low + high) / 2

        def is_around(n: int) -> bool:
            is_inside = ((low[n] < middles) & (middles < high[n])).all(axis=1)
            is_inside &= (frames == frames[n]).all(axis=1)
            return (is_detection & is_inside & (2 * sizes < sizes[n])).any()

        annotations = np.flatnonzero(~is_detection).tolist() if is_detection.any() else ()
        return {self._features[n] for n in annotations if is_around(n)}

    def _has_own_labels(self) -> bool:
        """Whether the areas have labels that tell them apart, as `livetrain measure` writes."""
        labels = {(each.frame, each.label) for each in self._features if each.label}
        return len(labels) == len(self._features)

    def _draw(self, values: Mapping[_Feature, int], if_skipped: str) -> Stack:
        outlines = [
            Outline(polygon, feature.frame, value)
            for feature, value in values.items()
            for polygon in feature.polygons
        ]
        drawing = Drawing(self._path, outlines, self._image, keeps_nested=True)
        drawing.classes = {
            value: LabelClass(value, each.class_name, each.colour or colour_for(1))
            for each, value in values.items()
            if each.class_name
        }
        notes = self._notes + (if_skipped,) * (len(values) < len(self._features))
        return Stack(str(self._path), drawing, self._image.order, notes=notes)

    def _parse(self, feature: dict[str, Any]) -> _Feature:
        geometry, said = feature["geometry"], feature.get("properties") or {}
        kind = said.get("objectType") or said.get("object_type") or feature.get("id")
        polygons = [rings for rings in map(_rings, _polygons(geometry)) if rings]
        frame = self._frame(geometry.get("plane") or {}) if polygons else ()
        label = said.get("label")
        label = label if isinstance(label, int) and 0 < label < 2**32 else None
        # `livetrain measure` once wrote its outlines without turning them for QuPath.
        if not (label and "objectType" in said and not said.get("turned")):
            polygons = [from_viewer(rings, self._image) for rings in polygons]
        return _Feature(polygons, frame, _class_name(said), _colour(said), kind, label)

    def _frame(self, plane: dict[str, int]) -> tuple[int, ...]:
        """Return an area's place along T and Z. QuPath counts from 0, and leaves 0 out."""
        image, places = self._image, {"Z": int(plane.get("z", 0)), "T": int(plane.get("t", 0))}
        long = [axis for axis in places if image.size(axis) > 1]
        if len(long) == 1 and not all(places.values()):  # a plain stack may go by either name
            places = {long[0]: sum(places.values())}
        for axis, place in places.items():
            if not 0 <= place < image.size(axis):
                raise BadInput(
                    f"{self._path} has an outline at {axis} = {place}, but {image.name} has "
                    f"{image.size(axis)} along {axis}. Use outlines that were drawn on this image.",
                    IF_WRONG_AXES,
                )
        return tuple(places.get(axis, 0) for axis in image.order[:-2])


def starts_as_geojson(start: bytes) -> bool:
    """Tell outlines from the settings that many programs keep in a ``.json`` file."""
    return bool(re.search(rb'"type"\s*:\s*"(Feature|FeatureCollection|(Multi)?Polygon)"', start))


def _load(path: Path) -> Any:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        text = b"".join(islice(iter(partial(file.read, 2**20), b""), MAX_BYTES // 2**20 + 1))
    if len(text) > MAX_BYTES:
        raise BadInput(
            f"{path} is larger than {MAX_BYTES >> 30} GiB, the limit for GeoJSON. Export it "
            "without measurements, or as a label image."
        )
    try:
        return json.loads(text)
    except ValueError as error:
        raise BadInput(
            f"{path} is not valid JSON ({error}). Export it again from QuPath, with File > Export "
            "objects as GeoJSON."
        ) from error


def _features(path: Path, node: Any) -> Iterator[dict[str, Any]]:
    """Yield the features of a collection, a list, one feature or a bare geometry."""
    if isinstance(node, list):
        children = node
    elif isinstance(node, dict) and "features" in node:
        children = node["features"]
    elif isinstance(node, dict) and "geometry" in node:
        if node["geometry"]:  # the root of a hierarchy has none
            yield node
        children = (node.get("properties") or {}).get("childObjects", ())
    elif isinstance(node, dict) and node.keys() & {"coordinates", "geometries"}:
        children = [{"geometry": node}]
    else:
        raise BadInput(
            f"{path} is not GeoJSON: it holds something that is no feature. Export it from "
            "QuPath, with File > Export objects as GeoJSON."
        )
    for child in children:
        yield from _features(path, child)


def _polygons(geometry: dict[str, Any]) -> list[Any]:
    if geometry["type"] == "GeometryCollection":
        return [polygon for part in geometry["geometries"] for polygon in _polygons(part)]
    if geometry["type"] == "MultiPolygon":
        return geometry["coordinates"]
    if geometry["type"] in ("Point", "MultiPoint", "LineString", "MultiLineString"):
        return []
    if geometry["type"] != "Polygon":
        raise ValueError(f"GeoJSON has no geometry named {geometry['type']!r}")
    return [geometry["coordinates"]]


def _rings(polygon: list[Any]) -> list[Ring]:
    return [np.array(ring, float)[:, [1, 0]] for ring in polygon if len(ring) > 2]


def _class_name(properties: dict[str, Any]) -> str | None:
    """Return the class. QuPath writes a derived one as a list, and shows it with colons."""
    said = properties.get("classification")
    if isinstance(said, dict):
        said = said.get("name", said.get("names"))
    name = ": ".join(said) if isinstance(said, list) else "" if said is None else str(said)
    return name.strip() or None


def _colour(properties: dict[str, Any]) -> str | None:
    """Return the class's colour: three numbers, or before QuPath 0.4 one."""
    match properties.get("classification"):
        case {"color": [int(red), int(green), int(blue), *_]}:
            return "#" + bytes(part & 255 for part in (red, green, blue)).hex()
        case {"colorRGB": int(packed)}:
            return f"#{packed & 0xFFFFFF:06x}"
    return None
