"""Objects that are given as outlines are each measured whole, whatever lies on them."""

import json
from dataclasses import replace

import numpy as np
import pytest
from roifile import ImagejRoi, roiwrite

from livetrain._datasets.labels import from_outlines
from livetrain._io.stack import Stack
from livetrain._jobs import MeasureSettings, measure
from livetrain._measuring import masks, totals
from livetrain._measuring.columns import summary
from livetrain._measuring.measuring import measuring

IMAGE = Stack("a", np.random.default_rng(0).integers(0, 999, (2, 30, 40)), "CYX")
# One inside a later one, a neighbour, a twin, and one on top of all.
BOXES = [(8, 9, 12, 14), (4, 5, 20, 22), (15, 18, 29, 37), (15, 18, 29, 37), (2, 3, 30, 39)]


def corners(top, left, bottom, right):
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


@pytest.fixture(params=["a.zip", "a.geojson"])
def labels(request, tmp_path):
    if (path := tmp_path / request.param).suffix == ".zip":
        roiwrite(
            path, [ImagejRoi.frompoints(corners(*x), name=str(n)) for n, x in enumerate(BOXES)]
        )
    else:
        path.write_text(
            json.dumps([{"type": "Polygon", "coordinates": [corners(*x)]} for x in BOXES])
        )
    return from_outlines(path, IMAGE)


@pytest.mark.parametrize("tile", [1024, 13])
def test_each_has_the_figures_that_it_has_alone(labels, tile, monkeypatch):
    monkeypatch.setitem(totals.TILE, 2, (tile, tile))
    columns = measure(IMAGE, labels, MeasureSettings())
    for row, (top, left, bottom, right) in enumerate(BOXES):
        alone = np.zeros(IMAGE.extent, int)
        alone[top:bottom, left:right] = row + 1
        expected = {name: x[0] for name, x in measure(IMAGE, alone, MeasureSettings()).items()}
        assert {name: x[row] for name, x in columns.items()} == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["imagej", "geojson"])
@pytest.mark.parametrize("largest", [2**24, 50])
def test_their_outlines_are_written_whole(labels, tmp_path, monkeypatch, kind, largest):
    monkeypatch.setattr(masks, "MAX_MASK", largest)
    path = tmp_path / ("new.zip" if kind == "imagej" else "new.geojson")
    with measuring(IMAGE, labels, MeasureSettings(outlines=kind), float, path):
        areas = measure(IMAGE, from_outlines(path, IMAGE), MeasureSettings())["area"]
    assert areas.tolist() == [20, 272, 266, 266, 1008]


def test_the_share_of_the_image_counts_each_pixel_once_and_only_the_objects_kept(labels):
    settings = MeasureSettings(max_size=300)
    with measuring(IMAGE, replace(labels, ignore=1), settings, float) as measured:
        row = summary(measured, settings)
    assert (row["count"], row["total_area"]) == (3, 272 + 2 * 266)
    assert row["area_fraction"] == pytest.approx((272 + 266 - 20) / 1200)
