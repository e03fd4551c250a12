"""How the objects get better with each action of a user who paints and corrects.

    .venv/bin/python benchmarks/simulated_user.py DATA [--tune] [--seeds N] [--sets NAME ...]

The user knows the true masks of the training images, and has an unsteady hand. They start with
twelve strokes on three images. Then they visit the images in turn, with four actions on each, while
the network trains for three epochs. Up to the 20th action they only paint. After that, a visit
starts with one drag of Keep, and most mistakes are mended with Delete, Merge, Split or Redraw. The
score is that of the test split, on which nothing is painted; with `--tune`, of the training split.
"""

import argparse
from contextlib import suppress
from functools import partial
from multiprocessing import Pool
from pathlib import Path

import numpy as np
import torch
from accuracy import ap, count, read_pair
from scipy import ndimage
from skimage import draw, graph, measure

from livetrain import BadInput, EpochResult
from livetrain._drawing import editing
from livetrain._drawing.drawn_objects import DrawnObjects
from livetrain._drawing.object_labels import BACKGROUND, BORDER, INSIDE
from livetrain._measuring.scores import overlaps
from livetrain.recipes import TaskSettings, find_recipe
from livetrain.segmentation import Example, predict

SETS = "nuclei", "worms", "rods", "plant3d"
ACTIONS, STROKES_ONLY, PER_VISIT, EPOCHS_PER_VISIT, SCORED_EVERY = 80, 20, 4, 3, 20
TOOLS_SHARE, SMALLEST_MISTAKE, WELL_OUTLINED, DRAG = 0.75, 24, 0.7, 100
UNSTEADY = 1.0  # pixels: the standard deviation of where the hand goes
RECIPE = find_recipe("instance", sparse=True)


class Canvas:
    """An image with the user's work on it. Each method that returns True is one action."""

    def __init__(self, name, image, truth, rng):
        self.name, self.image, self.truth, self.rng = name, image, truth.astype(int), rng
        self.strokes, self.kept = np.zeros(truth.shape, np.uint8), np.zeros(truth.shape, np.uint32)
        self.settled, self.predicted, self.example = self.strokes.copy(), self.kept, None
        depths = [ndimage.distance_transform_edt(x.image).max() for x in measure.regionprops(truth)]
        self.brush = np.clip(np.median(depths) / 3, 1, 3)  # its radius

        layers = {"strokes": self.strokes, "kept": self.kept, "settled": self.settled}
        self.drawn = DrawnObjects(ndim=truth.ndim, **layers)

    @property
    def result(self):
        return self.drawn.result(self.predicted)

    def finish(self):
        labels = self.drawn.training_labels()
        self.example = Example.of(self.image, labels, self.name) if labels.any() else None

    def begin(self):
        first, second = self.rng.choice(np.unique(self.truth)[1:], 2)
        for value in first, second:
            self.paint_inside(self.truth == value)
        self.paint_background(self.truth == first)
        touching = self.rng.permutation(np.unique(self.truth)[1:])
        if not any(self.paint_border(self.truth == value, self.truth > 0) for value in touching):
            self.paint_background(self.truth == second)

    def act(self, used):
        if used < STROKES_ONLY:
            return self.mend(with_tools=False)
        return (used % PER_VISIT == 0 and self.keep()) or self.mend(self.rng.random() < TOOLS_SHARE)

    def mend(self, with_tools):
        """Take any mistake, but first one in an object that the user has begun to correct."""
        result = self.result
        shared = overlaps(result, self.truth)
        found, true = np.bincount(result.ravel()), np.bincount(self.truth.ravel())
        right = matches(result, self.truth, 0.5)
        missed = {b for _, b in shared if b and true[b] > SMALLEST_MISTAKE} - {b for _, b in right}
        invented = [a for (a, b), n in shared.items() if a and not b and n > 0.8 * found[a]]
        mistakes = [(self.truth, b) for b in sorted(missed)] + [(result, a) for a in invented]
        begun = set(np.unique(self.truth[self.kept > 0]).tolist())
        mistakes = [mistakes[n] for n in self.rng.permutation(len(mistakes))]
        for labels, value in sorted(mistakes, key=lambda x: x[0] is result or x[1] not in begun):
            mask = labels == value
            if labels is result:
                if with_tools:
                    return self.settle(result * ~mask, mask & False, mask)
                return self.paint(BACKGROUND, mask)
            parts = [a for (a, b), n in shared.items() if a and b == value and n > 0.15 * true[b]]
            clump = np.isin(result, parts)
            is_merged = (clump & ~mask & (self.truth > 0)).sum() > 0.3 * true[value]
            spill = clump & (self.truth == 0) & ndimage.maximum_filter(mask, 25)
            if spill.sum() > 0.5 * true[value] and self.paint_spill(spill):
                return True
            if with_tools and self.use_tool(result, mask, clump, is_merged, len(parts)):
                return True
            if self.paint_border(mask, clump) if is_merged else self.paint_inside(mask):
                return True
        return False

    def keep(self):
        """Drag across objects that are right, from a random one to its neighbours."""
        result = self.result
        right = [a for a, _ in matches(result, self.truth, WELL_OUTLINED)]
        free = np.isin(result, right) & (self.kept == 0)
        if not free.any():
            return False
        *z, y, x = self.rng.choice(np.argwhere(free))
        angles = self.rng.uniform(0, 2 * np.pi, 8)
        ends = (np.round((y, x) + DRAG * np.array([np.sin(a), np.cos(a)])) for a in angles)
        lines = [editing.Line(tuple(z), np.array([(y, x), end], int)) for end in ends]
        lines.append(editing.Line(tuple(z), np.array([(y, x)])))
        clean = (line for line in lines if set(editing.touched(result, line)) <= set(right))
        line = max(clean, key=lambda line: len(editing.touched(result, line)))
        return self.settle(result, *self.drawn.tools["Keep"].use(result, line, 0))

    def use_tool(self, result, mask, clump, is_merged, parts):
        """Split and Merge keep the network's outlines, so the user takes them where those fit."""
        z, plane = widest_slice(mask)
        tries = [("Merge", z, along(plane))] * (parts > 1 and not is_merged)
        if is_merged and parts == 1 and (contact := self.contact(mask, clump))[1].any():
            tries.append(("Split", contact[0], across(contact[1])))
        if mask.ndim == 2:
            tries.append(("Redraw", z, max(measure.find_contours(np.pad(plane, 1)), key=len) - 1))
        for tool, z, points in tries:
            edited = result.copy()
            with suppress(BadInput):
                line, free = self.line(z, points), int(result.max()) + 1
                changes = self.drawn.tools[tool].use(edited, line, free)
                if tool == "Redraw" or max(iou(edited == n, mask) for n in set(edited[mask])) > 0.6:
                    return self.settle(edited, *changes)
        return False

    def settle(self, result, area, cleared):
        """Keep the objects in an area of the result, as the dock does."""
        self.drawn.keep(self.kept, result, area | cleared)
        np.copyto(self.settled, self.strokes, where=self.drawn.concerned(area, self.strokes))
        self.strokes[cleared], self.settled[cleared] = BACKGROUND, 0
        return True

    def paint_inside(self, mask):
        return self.paint(INSIDE, mask)

    def paint_spill(self, spill):
        """Paint along the largest area of background that has been taken for an object."""
        z, plane = widest_slice(spill)
        areas = measure.label(plane & (ndimage.distance_transform_edt(self.truth[z] == 0) > 3))
        largest = areas == np.bincount(areas.ravel(), minlength=2)[1:].argmax() + 1
        return largest.sum() > SMALLEST_MISTAKE and self.stroke(BACKGROUND, z, along(largest), 1)

    def paint_border(self, mask, clump):
        z, contact = self.contact(mask, clump)
        return contact.sum() > 3 and self.stroke(BORDER, z, np.argwhere(contact), radius=1)

    def paint_background(self, mask):
        """From beside an object, straight into the open."""
        z, plane = widest_slice(mask)
        is_free = ndimage.distance_transform_edt(self.truth[z] == 0) > self.brush + 2
        away = ndimage.distance_transform_edt(~plane)
        start = np.unravel_index(np.where(is_free, away, np.inf).argmin(), plane.shape)
        lines = (
            np.transpose(draw.line(*start, *end))
            for end in self.rng.choice(np.argwhere(is_free), 20)
        )
        clear = (line[: np.append(is_free[*line.T], False).argmin()][:100] for line in lines)
        return self.stroke(BACKGROUND, z, max(clear, key=len), self.brush)

    def paint(self, label, mask):
        z, plane = widest_slice(mask)
        return self.stroke(label, z, along(plane), self.brush)

    def stroke(self, label, z, points, radius):
        path = np.zeros(self.truth.shape[-2:], bool)
        path[*np.clip(self.line(z, points).points, 0, np.array(path.shape) - 1).T] = True
        painted = ndimage.distance_transform_edt(~path) <= radius + 0.5
        is_new = (self.strokes[z][painted] != label).mean() > 0.5
        if is_new:
            self.strokes[z][painted] = label
        return is_new

    def line(self, z, points):
        """The hand drifts slowly."""
        drift = ndimage.gaussian_filter1d(self.rng.normal(size=(len(points) + 64, 2)), 16, axis=0)
        return editing.Line(z, np.round(points + UNSTEADY * 7.5 * drift[32:-32]).astype(int))

    def contact(self, mask, clump):
        """Return the slice on which an object most touches another in a clump, and where."""
        others = self.truth * (clump & ~mask)
        near = ndimage.maximum_filter(mask, (1, 5, 5)[-mask.ndim :])
        counts = np.bincount(others[near], minlength=2)[1:]
        return widest_slice(near & (others == counts.argmax() + 1) & counts.any())


def widest_slice(mask):
    z = (int(mask.sum((1, 2)).argmax()),) if mask.ndim == 3 else ()
    return z, mask[z]


def along(mask):
    """Return a path through the middle of an object, from one end of its core to the other."""
    depth = ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]
    core = np.argwhere(depth >= 0.5 * depth.max())
    first = core[np.linalg.norm(core - core.mean(0), axis=1).argmax()]
    last = core[np.linalg.norm(core - first, axis=1).argmax()]
    return np.array(graph.route_through_array(1 / (depth + 0.01) ** 2, first, last)[0])


def across(mask):
    """Return a straight line through a mask, which goes on for some pixels at both ends."""
    points = np.argwhere(mask)
    middle = points.mean(0)
    direction = np.linalg.svd(points - middle, full_matrices=False)[2][0]
    half = np.abs((points - middle) @ direction).max() + 6
    return middle + np.arange(-half, half + 1)[:, None] * direction


def matches(result, truth, least_iou):
    shared = overlaps(result, truth)
    found, true = np.bincount(result.ravel()), np.bincount(truth.ravel())
    ious = {(a, b): n / (found[a] + true[b] - n) for (a, b), n in shared.items() if a and b}
    return [pair for pair, value in ious.items() if value > least_iou]


def iou(a, b):
    return (a & b).sum() / (a | b).sum()


def size(found, truth):
    """Return the median size of the objects that are found, as a ratio to their true one."""
    ratios = []
    for result, true in zip(found, truth, strict=True):
        ours, theirs = np.bincount(result.ravel()), np.bincount(true.ravel())
        ratios += [ours[a] / theirs[b] for a, b in matches(result, true, 0.4)]
    return np.median(ratios)


def simulate(folder, tune, seed):
    """Return the AP, and the count and the size as ratios to the truth, after every 20 actions."""
    torch.set_num_threads(1)
    rng = np.random.default_rng(seed)
    training, scored = (sorted((folder / x / "masks").iterdir()) for x in ("train", "test"))
    if tune:
        training, scored = (training[::2], training[1::2]) if len(training) > 8 else (training,) * 2
    scored = list(map(read_pair, scored))
    order = rng.permutation(len(training))[:30]
    canvases = [Canvas(str(n), *read_pair(training[n]), rng) for n in order]
    for canvas in (canvases * 3)[:3]:
        canvas.begin()
        canvas.finish()
    used, curve, epoch = 3 * PER_VISIT, [], 0

    def examples():
        return [canvas.example for canvas in canvases if canvas.example]

    task = RECIPE.make_task(examples(), TaskSettings(seed=seed, device="cpu"))
    for canvas in (canvases * ACTIONS)[3:]:
        for epoch in range(epoch + 1, epoch + 1 + EPOCHS_PER_VISIT):  # noqa: B020
            for batch in task.data:
                task.step(batch)
            task.on_epoch(EpochResult(epoch=epoch, step=0, metrics={}, seconds=0))
        model = RECIPE.load_model(task.model.state_dict())
        if not used % SCORED_EVERY:
            found, truth = [predict(model, x) for x, _ in scored], [x for _, x in scored]
            curve.append((ap(found, truth), count(found, truth), size(found, truth)))
        if used >= ACTIONS:
            break
        goal = used + PER_VISIT
        for each in (canvas, *rng.permutation(canvases)):  # others too, if it has too few mistakes
            each.predicted = predict(model, each.image)
            while used < goal and each.act(used):
                used += 1
                each.finish()
            if used == goal:
                break
        used = goal  # also if nothing was left to mend
        RECIPE.set_examples(task, examples())
    return curve


def main(data, tune, seeds, sets):
    print(f"After {SCORED_EVERY}, {2 * SCORED_EVERY}, … actions; the median of {seeds} seeds")
    with Pool(2) as pool:
        runs = [pool.map_async(partial(simulate, data / x, tune), range(seeds), 1) for x in sets]
        for name, curves in zip(sets, runs, strict=True):
            aps, counts, sizes = np.moveaxis(curves.get(), -1, 0)
            print(f"{name}: AP {np.median(aps, 0).round(3)}, from {aps.round(2).tolist()}")
            print(f"  found / true {np.median(counts, 0).round(2)}")
            print(f"  size / true {np.median(sizes, 0).round(2)}")
            print(f"  the worst change in 20 actions: {np.diff(np.median(aps, 0)).min():+.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    main(**vars(parser.parse_args()))
