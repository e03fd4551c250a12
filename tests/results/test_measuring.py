"""The figures of one image, against scikit-image on the whole of it."""

import numpy as np
import pytest
from helpers import cells
from skimage.measure import regionprops

from livetrain import BadInput
from livetrain._datasets.datasets import open_pair
from livetrain._datasets.labels import LabelImage
from livetrain._datasets.pairing import pair
from livetrain._io.axes import AxisHints
from livetrain._io.classes import LabelClass
from livetrain._io.stack import Stack
from livetrain._jobs import MeasureSettings, measure
from livetrain._measuring import masks, totals


def measured(labels, axes="YX", spacing=None, **settings):
    image = Stack("a", np.ones(labels.shape), axes, spacing or {}, "µm" if spacing else None)
    return measure(image, labels, MeasureSettings(**settings))


def assert_as_regionprops(columns, labels, channels, spacing):
    regions = regionprops(labels, np.stack(channels, axis=-1).astype(float), spacing=spacing)
    expected = {
        "label": [r.label for r in regions],
        "area" if labels.ndim == 2 else "volume": [r.area for r in regions],
        "equivalent_diameter": [r.equivalent_diameter_area for r in regions],
    }
    for n, axis in enumerate("zyx"[-labels.ndim :]):
        expected[f"centroid_{axis}"] = [r.centroid[n] for r in regions]
    for n in range(len(channels)):
        for name in ("mean", "std", "min", "max"):
            expected[f"{name}_intensity_{n + 1}"] = [r[f"intensity_{name}"][n] for r in regions]
    names = ["axis_major_length", "axis_minor_length"]
    if labels.ndim == 2:
        names += ["eccentricity", "solidity"]
    expected |= {name: [r[name] for r in regions] for name in names}
    for name, values in expected.items():
        np.testing.assert_allclose(columns[name], values, 1e-9, 1e-6, err_msg=name)


@pytest.mark.parametrize("spacing", [(0.5, 0.5), (0.2, 0.7), (2, 0.5, 0.3)])
@pytest.mark.parametrize("tile", [1024, 19])
def test_objects_have_scikit_images_figures_also_across_tiles(spacing, tile, monkeypatch):
    ndim = len(spacing)
    monkeypatch.setitem(totals.TILE, ndim, (tile,) * ndim)
    monkeypatch.setitem(masks.WINDOW, ndim, (tile,) * ndim)
    monkeypatch.setitem(masks._MARGIN, ndim, (4,) * ndim)
    pixels, labels = cells(shape=(64, 70) if ndim == 2 else (20, 30, 34))
    labels[labels == 2] = 1  # one object in two parts
    channels, axes = np.stack([pixels, 1e6 - 9 * pixels]), "ZYX"[-ndim:]
    image = Stack("a", channels, "C" + axes, dict(zip(axes, spacing, strict=True)), "µm", (1,))
    columns = measure(image, labels, MeasureSettings())
    assert_as_regionprops(columns, labels, channels, spacing)
    assert set(columns["unit"]) == {"µm"}


@pytest.mark.parametrize("name", ["nuclei", "plant3d"])
def test_so_have_real_ones(name, real_data):
    files = pair(real_data / name / "test/images", real_data / name / "test/masks").matched[0]
    (found,) = open_pair(*files, AxisHints())
    columns = measure(found.image, found.labels, MeasureSettings())
    labels = found.labels.read()
    assert_as_regionprops(columns, labels, found.image.read(), (1,) * labels.ndim)


def test_single_pixels_lines_and_flat_objects_are_measured():
    labels = np.zeros((3, 9, 9), np.uint8)
    labels[1, 0, 0], labels[1, 2, :7], labels[1, 4:, 2:] = 1, 2, 3
    assert measured(labels[1])["area"].tolist() == [1, 7, 35]
    columns = measured(labels, "ZYX", {"Z": 0.3, "Y": 0.1, "X": 0.1})
    assert columns["axis_minor_length"] == pytest.approx([0, 0, 0], abs=1e-6)


def test_a_time_series_has_a_row_for_each_object_and_frame():
    labels = np.zeros((3, 6, 6), np.uint8)
    labels[0, :2, :2], labels[2, :3, :2], labels[2, 5, 5] = 4, 4, 9
    columns = measured(labels, "TYX", {"T": 30})
    rows = zip(*(columns[name] for name in ("frame", "time", "label", "area")), strict=True)
    assert list(rows) == [(0, 0, 4, 4), (2, 60, 4, 6), (2, 60, 9, 1)]
    assert measured(labels, "ZYX")["volume"].tolist() == [10, 1]
    assert measured(labels, "ZYX", slicewise=True)["slice"].tolist() == [0, 2, 2]


def test_labels_may_be_huge_negative_or_absent():
    columns = measured(np.array([[2**62 + 1, 0, -5, 2**62]]))
    assert columns["label"].tolist() == [-5, 2**62, 2**62 + 1]
    empty = measured(np.zeros((4, 4), np.uint8))
    assert {name: len(column) for name, column in empty.items()} == dict.fromkeys(columns, 0)


def test_objects_are_filtered_by_calibrated_size_and_by_the_edge():
    labels = np.zeros((9, 9), np.uint8)
    labels[0, 1:4], labels[2, 1], labels[4, 1:4], labels[6, 1:6], labels[7, 5:] = 1, 2, 3, 4, 5
    spacing = {"Y": 0.1, "X": 1}
    assert measured(labels, "YX", spacing, min_size=0.3, max_size=0.3)["label"].tolist() == [1, 3]
    assert measured(labels, drop_edge=True)["label"].tolist() == [2, 3, 4]
    assert measured(labels)["touches_edge"].tolist() == [1, 0, 0, 0, 1]


def test_a_class_is_one_row_with_its_name_and_is_never_filtered():
    labels = np.array([[2, 0, 2, 7]] * 2)
    classes = (LabelClass(2, "Axon", "#ff0000"),)
    columns = measured(labels, as_objects=False, classes=classes, drop_edge=True, min_size=99)
    assert columns["class"].tolist() == ["Axon", "7"]
    assert columns["area_fraction"].tolist() == [0.5, 0.25]
    with_zero = measured(labels, as_objects=False, classes=(LabelClass(0, "Rest", "#000000"),))
    assert with_zero["area"].tolist() == [2, 4, 2]


def test_a_binary_mask_is_split_but_a_result_with_one_object_is_not(monkeypatch):
    monkeypatch.setitem(totals.TILE, 2, (2, 2))
    mask = np.array([[1, 1, 1, 0], [0, 0, 0, 1], [1, 0, 1, 1]], np.uint8) * 255
    for binary in (mask > 0, LabelImage(Stack.of(mask, 2))):
        assert sorted(measured(binary)["area"]) == [1, 3, 3]
    assert measured(mask)["label"].tolist() == [255]


@pytest.mark.parametrize(
    ("labels", "settings", "message"),
    [
        (np.ones((4, 5)), {}, "shapes differ"),
        (np.full((4, 4), 0.5), {}, "not whole numbers"),
        (np.ones((4, 4)), {"min_size": float("nan")}, "smallest size"),
        (np.ones((4, 4)), {"min_size": 5, "max_size": 2}, "leave out all"),
        (np.ones((4, 4)), {"outlines": "svg"}, "imagej or geojson"),
    ],
)
def test_bad_input_is_refused(labels, settings, message):
    with pytest.raises(BadInput, match=message):
        measure(Stack.of(np.ones((4, 4)), 2), labels, MeasureSettings(**settings))
