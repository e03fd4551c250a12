"""What a user does with a folder of images, done to a workbench."""

import csv

import numpy as np
import tifffile
from helpers import cells, trained
from scipy import ndimage

from livetrain._datasets.examples import Example
from livetrain._io.regions import whole
from livetrain._jobs import TrainedModel
from livetrain._workbench import View
from livetrain.recipes import RecipeConfig

SHAPES = (64, 64), (48, 80), (72, 56)


def write_cells(folder, count=3):
    """Write images of cells in several sizes, and return their masks by file name."""
    folder.mkdir(parents=True, exist_ok=True)
    masks = {}
    for seed in range(count):
        image, masks[f"cells {seed}.tif"] = cells(seed, SHAPES[seed % 3], gap=4)
        tifffile.imwrite(folder / f"cells {seed}.tif", image)
    return masks


def painted_all_over(mask):
    """Return the stroke that is right for each pixel of a plane with objects."""
    highest = ndimage.maximum_filter(mask, 3)
    lowest = ndimage.minimum_filter(np.where(mask > 0, mask, mask.max()), 3)
    return np.uint8(np.where(highest > lowest, 3, 1 + (mask > 0)))


def strokes_for(mask):
    strokes = painted_all_over(mask)
    strokes[np.arange(len(mask)) % 3 > 0] = 0
    return strokes


def write_model(file):
    image, mask = cells(9, gap=4)
    network = trained([Example.of(image, strokes_for(mask))], 2, kind="instance", sparse=True)
    config = RecipeConfig(kind="instance", sparse=True, images="", labels="", ndim=2)
    TrainedModel(config, network).save(file)
    return file


def open_folder(bench, until, folder):
    bench.open_project(folder)
    until(lambda: bench.problems or (bench.project and bench.project.folder == folder))
    assert bench.project, bench.problems
    until(lambda: bench.project.browser.is_ready and not bench.is_starting)
    return bench.project


def go_to(bench, until, name, series=0):
    project = bench.project
    project.browser.go_to(project.images.find(name, series))
    until(lambda: project.browser.is_ready)
    return project.shown


def paint_on(bench, values):
    layer = bench.project.strokes
    layer.data[...] = values
    bench.layer_changed(layer)


def preview_of(bench, until):
    """Return the shown image's next preview, as the viewer asks for it."""
    until(lambda: bench.previews)
    (preview,) = bench.previews
    until(lambda: preview.poll(View(*[whole(preview.pair.source.shape)] * 3)))
    return preview.latest.labels


def correct(bench, until, command, *arguments):
    bench.do(getattr(bench.project.corrections, command), *arguments)
    until(lambda: not bench.project.corrections.is_busy)


def export(bench, until, out):
    """Return the rows of both tables."""
    bench.do(bench.jobs.export_results, out)
    until(lambda: not bench.jobs.current)
    return [read_table(bench.jobs.last_export / name) for name in ("images.csv", "objects.csv")]


def read_table(path):
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def close(bench):
    saver = bench.project.saver
    bench.close()
    saver.executor.drain()


def states(project):
    return [image.state(project.bench.settings.label_files) for image in project.images]
