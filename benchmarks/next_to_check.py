"""Count the strokes that an accuracy takes with "Next to check", and with the images in order.

.venv/bin/python benchmarks/next_to_check.py DATA [--split test] [--seeds 8]

A simulated user, who knows the true masks of 30 images of nuclei, visits one image after every
two epochs and paints on the two largest mistakes in view. In order, the view is the whole image.
Led by the dock, it is only what the dock zooms to. The accuracy is the mean AP at IoU 0.5 over
all the images, averaged over seeds, each of which has its own order of the images.
"""

import argparse
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage

from livetrain._imaging.editing import BACKGROUND, BORDER, INSIDE, objects_as_strokes
from livetrain._imaging.examples import Example
from livetrain._imaging.opening import open_images
from livetrain._imaging.scores import object_scores, overlaps
from livetrain._imaging.uncertainty import VIEW, UnsurePlaces, least_sure
from livetrain.recipes import PredictSettings, TaskSettings, find_recipe

STROKE_PIXELS, STROKES_PER_VISIT, EPOCHS_PER_VISIT, SMALLEST_MISTAKE = 60, 2, 2, 6
RECIPE = find_recipe("instance", sparse=True)


class Image:
    def __init__(self, path):
        (self.stack,) = open_images(path)
        (mask,) = open_images(next((path.parents[1] / "masks").glob(f"{path.stem}.*")))
        self.truth = mask.read()[0]
        self.right = objects_as_strokes(self.truth, 2, is_whole=True)
        self.strokes = np.zeros(self.truth.shape, np.uint8)
        self.places, self.visited = [], []

    def predict(self, model):
        unsure = UnsurePlaces(self.stack.extent)
        with RECIPE.predict(model, self.stack, PredictSettings(uncertainty=unsure)) as labels:
            self.predicted, self.places = labels[:], unsure.places
        return object_scores(overlaps(self.predicted, self.truth))[0][0.5]

    def mistakes(self):
        """Yield a label, a mask of where it is needed, and how much a pixel there matters."""
        seen, right = objects_as_strokes(self.predicted, 2, is_whole=True), self.right
        near = ndimage.binary_dilation  # an edge that is off by a pixel is no mistake
        yield BACKGROUND, (seen > BACKGROUND) & ~near(right > BACKGROUND), 1
        yield INSIDE, (right == INSIDE) & ~near(seen > BACKGROUND), 1
        yield INSIDE, (right == INSIDE) & (seen == BORDER) & ~near(right == BORDER, iterations=3), 4
        yield BORDER, (right == BORDER) & (seen == INSIDE) & ~near(seen == BORDER, iterations=3), 4

    def correct(self, view):
        """Paint on the largest mistakes in view, and return how many strokes that took."""
        found = []
        for label, wrong, weight in self.mistakes():
            parts, _ = ndimage.label(wrong & view & (self.strokes == 0), np.ones((3, 3)))
            sizes = np.bincount(parts.ravel())
            largest = 1 + np.argsort(-sizes[1:])[:STROKES_PER_VISIT]
            found += [(weight * sizes[n], label, parts == n) for n in largest]
        found = [x for x in sorted(found, key=lambda x: -x[0]) if x[0] >= SMALLEST_MISTAKE]
        for _, label, where in found[:STROKES_PER_VISIT]:
            self.paint(label, where)
        return len(found[:STROKES_PER_VISIT])

    def paint(self, label, where):
        """Paint a short, flat stroke through the middle of an area."""
        pixels = np.argwhere(where)
        middle = np.unravel_index(ndimage.distance_transform_edt(where).argmax(), where.shape)
        nearest = np.argsort(np.abs((pixels - middle) * (6, 1)).max(1))[:STROKE_PIXELS]
        self.strokes[tuple(pixels[nearest].T)] = label


def examples(images):
    painted = (image for image in images if image.strokes.any())
    return [Example.of(x.stack.read(), x.strokes, x.stack.name) for x in painted]


def simulate(files, seed, is_led, budget):
    """Return the accuracy after each number of strokes, up to the budget."""
    images = [Image(files[n]) for n in np.random.default_rng(seed).permutation(len(files))]
    current, used, curve = images[0], 2, np.zeros(budget + 1)
    for label in (BACKGROUND, INSIDE):
        current.paint(label, np.pad((current.right == label)[1:-1, 1:-1], 1))
    task = RECIPE.make_task(examples(images), TaskSettings(seed=seed, device="cpu"))
    for visit in range(1, 2 * budget):
        for batch in chain(*[task.data] * EPOCHS_PER_VISIT):
            task.step(batch)
        model = RECIPE.load_model(task.model.state_dict())
        curve[used:] = np.mean([image.predict(model) for image in images])
        if used >= budget:
            break
        if is_led:
            current, place = least_sure(images, current)
            y, x = np.indices(current.truth.shape)
            view = np.maximum(abs(y - place.point[0]), abs(x - place.point[1])) <= VIEW / 2
        else:
            current, view = images[visit % len(images)], True
        used += current.correct(view)
        RECIPE.set_examples(task, examples(images))
    return curve


def main(folder, seeds, budget, only):
    torch.set_num_threads(1)
    files = sorted((folder / "images").iterdir())[:30]
    for name in only.split():
        curves = np.array([simulate(files, seed, name == "led", budget) for seed in range(seeds)])
        print(f"{name}: AP after 4, 8, … strokes", curves.mean(0)[4::4].round(3))
        for goal in (0.55, 0.6, 0.65, 0.7):
            needed = np.where((curves >= goal).any(1), (curves >= goal).argmax(1), np.inf)
            print(
                f"  strokes to reach AP {goal}: median {np.median(needed)} of {needed}", flush=True
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--budget", type=int, default=40, help="strokes")
    parser.add_argument("--only", default="ordered led")
    main(**vars(parser.parse_args()))
