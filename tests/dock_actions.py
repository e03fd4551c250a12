"""What a user does in the dock, done to a workbench."""

import numpy as np
import tifffile
from helpers import blobs, strokes_of

from livetrain._workbench import ImageLayer


def open_image(bench, seed=0, name="A"):
    image, truth = blobs(seed)
    bench.selection.add(layer := ImageLayer(name, image))
    return layer, strokes_of(truth)


def paint(bench, values):
    labels = bench.selection.picks[0].labels
    np.copyto(labels.data, values, where=values > 0)
    bench.layer_changed(labels)
    return labels


def open_painted(bench, seed=0, name="A"):
    image, values = open_image(bench, seed, name)
    pick(bench, image)
    bench.add_labels()
    return image, paint(bench, values)


def pick(bench, image):
    bench.selection.pick_image(bench.selection.picks[0], image)


def close_layer(bench, layer):
    bench.selection.set_layers([each for each in bench.selection.layers if each is not layer])


def start(bench, until, command, *arguments):
    last = bench.run
    command(*arguments)
    until(lambda: not bench.is_starting)
    assert bench.run is not last, bench.problems
    return bench.run.worker


def stop(bench, until):
    until(lambda: bench.run.handle.status.epoch)
    bench.stop()
    until(lambda: bench.can_continue and "strokes" not in bench.background)


def saved(bench, pair=0):
    path = bench.run.handle.folder / "labels" / f"pair{pair}_at_0_0.tif"
    return tifffile.imread(path) if path.exists() else None
