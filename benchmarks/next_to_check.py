"""Count the strokes that an accuracy takes with "Next to check", and with the images in order.

.venv/bin/python benchmarks/next_to_check.py DATA [--split test] [--seeds 6]

A simulated user knows the true masks of 30 images of nuclei, and paints an object on each of the
first three. After every four epochs they visit one image and correct the largest wrong object in
view: with a stroke inside it, one on the background beside it, and one along its border if it
touches another. In order, the view is the whole image. Led by the dock, it is only what the dock
zooms to. The accuracy is the mean AP at IoU 0.5 over all the images. Each seed has its own order of
the images.
"""

import argparse
from itertools import chain
from multiprocessing import Pool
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

EPOCHS_PER_VISIT, SMALLEST_MISTAKE, BRUSH, BESIDE = 4, 16, 3, 12
RECIPE = find_recipe("instance", sparse=True)


class Image:
    def __init__(self, path):
        (self.stack,) = open_images(path)
        (mask,) = open_images(next((path.parents[1] / "masks").glob(f"{path.stem}.*")))
        self.truth = mask.read()[0].astype(int)
        self.right = objects_as_strokes(self.truth, 2, is_whole=True)
        self.strokes = np.zeros(self.truth.shape, np.uint8)
        self.predicted, self.places, self.visited = 0 * self.truth, [], []

    def predict(self, model):
        unsure = UnsurePlaces(self.stack.extent)
        with RECIPE.predict(model, self.stack, PredictSettings(uncertainty=unsure)) as labels:
            self.predicted, self.places = labels[:], unsure.places
        return object_scores(overlaps(self.predicted, self.truth))[0][0.5]

    def mistakes(self):
        """Yield the mask of each true object that has no match, and of each made-up one."""
        both = np.zeros((self.truth.max() + 1, int(self.predicted.max()) + 1))
        np.add.at(both, (self.truth, self.predicted), 1)
        true, found = both.sum(1, keepdims=True), both.sum(0)
        is_matched = (2 * both > true + found - both)[:, 1:].any(1)
        yield from (self.truth == n for n in np.flatnonzero(~is_matched) if n)
        yield from (self.predicted == n for n in np.flatnonzero(2 * both[0] > found) if n)

    def view_at(self, point):
        y, x = np.indices(self.truth.shape)
        return np.maximum(abs(y - point[0]), abs(x - point[1])) <= VIEW / 2

    def has_mistake(self, view):
        return any((x & view).any() and x.sum() >= SMALLEST_MISTAKE for x in self.mistakes())

    def correct(self, view):
        """Paint on the largest mistake in view, and return how many strokes that took."""
        seen = (x for x in self.mistakes() if (x & view).any() and not self.strokes[x].any())
        mistake = max(seen, key=np.count_nonzero, default=0)
        if np.count_nonzero(mistake) < SMALLEST_MISTAKE:
            return 0
        row = ndimage.distance_transform_edt(np.pad(mistake, 1)).max(1).argmax() - 1
        line = (abs(np.arange(len(mistake)) - row) <= BRUSH // 2)[:, None]
        distance = ndimage.distance_transform_edt(~mistake)
        places = {
            INSIDE: line & mistake,
            BACKGROUND: line & (distance <= BESIDE),
            BORDER: distance <= 1,
        }
        strokes = {label: where & (self.right == label) for label, where in places.items()}
        for label, where in strokes.items():
            self.strokes[where] = label
        return sum(where.any() for where in strokes.values())


def examples(images):
    painted = (image for image in images if image.strokes.any())
    return [Example.of(x.stack.read(), x.strokes, x.stack.name) for x in painted]


def simulate(files, seed, is_led, budget):
    """Return the accuracy after each number of strokes, and how often a view had a mistake."""
    torch.set_num_threads(1)
    rng = np.random.default_rng(seed)
    images = [Image(files[n]) for n in rng.permutation(len(files))]
    current, curve, hits = images[2], np.zeros(budget + 1), []
    used = sum(image.correct(True) for image in images[:3])
    task = RECIPE.make_task(examples(images), TaskSettings(seed=seed, device="cpu"))
    for visit in range(3, budget):
        for batch in chain(*[task.data] * EPOCHS_PER_VISIT):
            task.step(batch)
        model = RECIPE.load_model(task.model.state_dict())
        curve[used:] = np.mean([image.predict(model) for image in images])
        if used >= budget:
            break
        if is_led:
            current, place = least_sure(images, current)
            view = current.view_at(place.point)
            hits.append(current.has_mistake(view))
        else:
            current, view = images[visit % len(images)], True
            hits.append(current.has_mistake(current.view_at(rng.integers(current.truth.shape))))
        used += current.correct(view)
        RECIPE.set_examples(task, examples(images))
    return curve, np.mean(hits)


def main(data, split, seeds, budget):
    files = sorted((data / "nuclei" / split / "images").iterdir())[:30]
    for name in ("led", "in order"):
        with Pool(2) as pool:
            runs = [(files, seed, name == "led", budget) for seed in range(seeds)]
            curves, hits = map(np.array, zip(*pool.starmap(simulate, runs), strict=True))
        print(f"{name}: AP after 10, 20, … strokes", curves.mean(0)[10::10].round(3))
        means = curves[:, 10:].mean(1)
        print(f"  mean from 10 strokes on: {means.mean():.3f} of {means.round(3)}")
        views = "its views" if name == "led" else "random views of that size"
        print(f"  {hits.mean():.0%} of {views} have a mistake")
        for goal in (0.75, 0.78, 0.8, 0.82):
            needed = np.where((curves >= goal).any(1), (curves >= goal).argmax(1), np.inf)
            print(f"  strokes to reach {goal}: median {np.median(needed)} of {needed}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--budget", type=int, default=40, help="strokes")
    main(**vars(parser.parse_args()))
