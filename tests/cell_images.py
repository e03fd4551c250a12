"""Images of cells, strokes for them, and a model that finds them."""

import csv

import numpy as np
import tifffile
from helpers import cells, trained
from scipy import ndimage

from livetrain._datasets.examples import Example
from livetrain._jobs import TrainedModel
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


def read_table(path):
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))
