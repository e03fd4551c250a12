"""Outlines from ImageJ and QuPath, drawn as labels."""

import json
import zipfile
from contextlib import nullcontext

import numpy as np
import pytest
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi, roiwrite

import livetrain as lt
from livetrain._io.classes import LabelClass
from livetrain._io.formats.geojson import Annotations
from livetrain._io.formats.rois import Rois
from livetrain._io.regions import whole
from livetrain._io.stack import Stack
from livetrain._jobs import Labelled, MeasureSettings, write_results


def blank(*shape, axes="YX"):
    return Stack("image", np.broadcast_to(np.uint8(1), shape), axes)


def composite(*path):
    steps = np.float32(path)
    return ImagejRoi(roitype=ROI_TYPE.RECT, shape_roi_size=len(steps), multi_coordinates=steps)


def spline():
    roi = ImagejRoi.frompoints([(1, 1), (9, 1), (5, 6)])
    roi.roitype, roi.options = ROI_TYPE.POLYGON, roi.options | ROI_OPTIONS.SPLINE_FIT
    return roi


BOX = {"left": 1, "top": 1, "right": 11, "bottom": 7}
# Each with the rows that ImageJ 1.53t fills for it.
SHAPES = {
    "rounded": (
        ImagejRoi(roitype=ROI_TYPE.RECT, rounded_rect_arc_size=5, **BOX),
        "............ ..########.. .##########. .##########. "
        ".##########. .##########. ..########.. ............",
    ),
    "oval": (
        ImagejRoi(roitype=ROI_TYPE.OVAL, **BOX),
        "............ ...######... ..########.. .##########. "
        ".##########. ..########.. ...######... ............",
    ),
    "curves": (
        composite(0, 1, 1, 2, 14, 0, 10, 7, 3, 7, 9, 4, 2, 1, 7, 4),
        "............ .########... .#########.. .##########. "
        ".##########. .#...######. .......###.. ............",
    ),
    "hole": (
        composite(0, 0, 0, 1, 12, 0, 1, 4, 8, 4, 0, 4, 2, 1, 7, 2, 1, 5, 5, 4),
        "############ .##########. .###...###.. ..###.###... "
        "..######.... ...####..... ...###...... ....#.......",
    ),
    "spline": (
        spline(),
        ".########... .########... .########... .########... "
        "..######.... ...####..... ............ ............",
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_roi_has_the_pixels_that_imagej_fills(tmp_path, name):
    roi, rows = SHAPES[name]
    roi.tofile(tmp_path / "a.roi")
    drawn = Rois(tmp_path / "a.roi", blank(8, 12))[whole((8, 12))]
    assert ["".join(".#"[value] for value in row) for row in drawn] == rows.split()


def test_text_lines_and_points_are_skipped_with_a_note(tmp_path):
    text = ImagejRoi(roitype=ROI_TYPE.RECT, subtype=ROI_SUBTYPE.TEXT, text="5 µm", name="t", **BOX)
    line = ImagejRoi(roitype=ROI_TYPE.LINE, x1=0, y1=0, x2=5, y2=5, name="l")
    square = ImagejRoi(roitype=ROI_TYPE.RECT, left=0, top=0, right=2, bottom=2, name="s")
    roiwrite(tmp_path / "a.zip", [text, line, square])
    with zipfile.ZipFile(tmp_path / "a.zip", "a") as archive:
        archive.writestr("__MACOSX/._s.roi", "no ROI")
    rois = Rois(tmp_path / "a.zip", blank(8, 12))
    assert np.bincount(rois[whole((8, 12))].ravel()).tolist() == [92, 4]
    assert "skipped" in rois.notes[0]
    text.tofile(tmp_path / "a.roi")
    with pytest.raises(lt.BadInput, match="only text, lines or points"):
        Rois(tmp_path / "a.roi", blank(8, 12))


def box(x, y, size, plane=None, **properties):
    ring = [[x, y], [x + size, y], [x + size, y + size], [x, y + size], [x, y]]
    geometry = {"type": "Polygon", "coordinates": [ring], **({"plane": plane} if plane else {})}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def annotations(path, content, image=None):
    (path / "a.geojson").write_text(json.dumps(content))
    return Annotations(path / "a.geojson", image or blank(20, 20))


def areas(stack):
    return np.bincount(stack.read().ravel())[1:].tolist()


@pytest.mark.parametrize("wrap", [list, lambda features: {"features": features}])
def test_classes_are_drawn_with_holes_and_with_what_lies_within_them(tmp_path, wrap):
    stroma = box(0, 0, 10, classification={"name": "Stroma"})
    stroma["geometry"]["coordinates"] += box(6, 6, 2)["geometry"]["coordinates"]
    point = {"type": "Feature", "geometry": {"type": "Point", "coordinates": [3, 3]}}
    tumour = box(1, 1, 3, classification={"names": ["Tumor", "Positive"]})
    found = annotations(tmp_path, wrap([tumour, stroma, point, box(12, 12, 5)]))
    assert (found.class_names, found.class_values) == ({"Stroma", "Tumor: Positive"}, {})
    classes = found.as_classes({"Stroma": 1, "Tumor: Positive": 2})
    assert areas(classes) == [100 - 4 - 9, 9]
    assert ["points" in classes.notes[0], "no class" in classes.notes[1]] == [True, True]
    assert areas(found.as_objects()) == [9, 87, 25]


def test_the_region_around_detections_is_no_object(tmp_path):
    cells = [box(x, 2, 3, objectType="cell", label=1) for x in (1, 6)]
    region = box(0, 0, 12, objectType="annotation")
    objects = annotations(tmp_path, [region, *cells, box(14, 14, 4)]).as_objects()
    assert areas(objects) == [9, 9, 16]
    assert "where to detect" in objects.notes[0]
    assert areas(annotations(tmp_path, cells).as_objects()) == [9, 9]


def test_an_area_lies_on_its_plane(tmp_path):
    features = [box(0, 0, 2), box(0, 0, 3, {"c": -1, "z": 2, "t": 0})]
    for axes in ("ZYX", "TYX"):
        drawn = annotations(tmp_path, features, blank(3, 8, 8, axes=axes)).as_objects().read()[0]
        assert drawn.sum(axis=(1, 2)).tolist() == [4, 0, 18]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([box(30, 30, 2)], "outside image, which is 20 x 20"),
        ([box(0, 0, 2, {"z": 1})], "outline at Z = 1"),
        ({"type": "MultiPoint", "coordinates": [[1, 1]]}, "only points or lines"),
        ({"images": []}, "is not GeoJSON"),
    ],
)
def test_geojson_that_does_not_fit_is_refused(tmp_path, content, message):
    with pytest.raises(lt.BadInput, match=message):
        annotations(tmp_path, content).as_objects()


@pytest.mark.parametrize("as_objects", [True, False])
@pytest.mark.parametrize("axes", ["YX", "ZYX", "TZYX"])
def test_measured_outlines_read_back_to_the_same_labels(tmp_path, axes, as_objects):
    labels = np.random.default_rng(0).choice(np.uint16([0, 7, 7, 3, 900]), (2, 3, 13, 14))
    labels = labels[(0,) * (4 - len(axes))]
    image = blank(*labels.shape, axes=axes)
    files = [("a.tif", lambda: nullcontext([Labelled("a.tif", image, labels)]))]
    classes = () if as_objects else (LabelClass(7, "Axon", "#ff0000"),)
    settings = MeasureSettings(outlines="geojson", as_objects=as_objects, classes=classes)
    write_results(files, tmp_path, settings, float)
    found = Annotations(tmp_path / "a.geojson", image)
    back = found.as_objects() if as_objects else found.as_classes(found.class_values)
    np.testing.assert_array_equal(back.read()[0], labels)


def test_a_real_export_has_the_area_of_its_polygons(real_data):
    objects = Annotations(real_data / "files/qupath.geojson", blank(3000, 3000)).as_objects()
    assert len(areas(objects)) == 2
    assert sum(areas(objects)) == pytest.approx(511114.875, rel=1e-3)
