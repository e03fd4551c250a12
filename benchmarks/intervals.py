"""How often the 95% intervals cover the truth, and how wide they are.

    .venv/bin/python benchmarks/intervals.py DATA [--tune] [--repeats N] [--cases NAME ...]

Each case trains once. A user who makes no mistakes then corrects random squares of the test
images, which are drawn as the dock draws them. `best` is the checkpoint that those squares choose.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import accuracy
import numpy as np
import torch

import livetrain as lt
from livetrain._accuracy import (
    choose_image,
    curve_of,
    draw_square,
    estimate,
    figures_of,
    pool_of,
    weight_of,
)
from livetrain._drawing.drawn import Drawn
from livetrain._drawing.drawn_objects import DrawnObjects
from livetrain._io.stack import Stack
from livetrain._jobs import MeasureSettings, TrainedModel
from livetrain.recipes import RecipeConfig

CASES = ["nuclei-objects", "worms", "rods", "plant3d-masks", "nerve", "leukocytes", "vessels"]
SQUARES = 8, 15, 30
CHECKPOINTS = 5


def predictions(case, data, tune, seed):
    """Return the true labels, and what some checkpoints predict, by their steps."""
    training, scored = accuracy.split(case, data, tune)
    with TemporaryDirectory() as folder:
        run = lt.load_run(accuracy.train_in(Path(folder), case, training, seed))
        config, epochs, found = RecipeConfig.of(run), run.checkpoints[1:], {}
        for number in np.linspace(0, len(epochs) - 1, CHECKPOINTS).round().astype(int):
            snapshot = run.snapshot(epochs[number])
            model = TrainedModel(config, config.recipe.load_model(snapshot.state_dict()))
            found[snapshot.step] = [accuracy.predicted_by(model, image) for image, _ in scored]
    offset = int(case.kind == "semantic")  # in strokes, class k is k + 1
    return [masks.astype(np.uint32) + offset for _, masks in scored], found


class Study:
    def __init__(self, truths, found, as_objects):
        self.truths, self.found, self.as_objects = truths, found, as_objects
        self.settings = MeasureSettings(as_objects=as_objects)
        self.blank = (DrawnObjects if as_objects else Drawn)(ndim=truths[0].ndim)
        self.figures, self.weights = cache(self._figures), cache(self._weights)
        checked = replace(self.blank, checked=np.ones(truths[0].shape[:-2], bool))
        exact = [figures_of(self._stack(x), None, x, checked, self.settings, "") for x in truths]
        self.true = {x.name: x.found for x in estimate(exact, as_objects=as_objects).quantities}

    def draw(self, step, count, rng):
        """Return the squares of each image."""
        squares, pool = [() for _ in self.truths], pool_of([""] * len(self.truths), [])
        for number in range(1, count + 1):
            if choice := choose_image(self.weights(step), squares, pool, self.as_objects, rng):
                drawn = replace(self.blank, squares=squares[choice.number])
                new = draw_square(self.found[step][choice.number], drawn, 1, choice, number, rng)
                squares[choice.number] += (replace(new, confirmed_with=1),)
        return squares

    def compared(self, step, squares):
        """Return each image's figures. The comparison in a square is made only once."""
        images = []
        for number, own in enumerate(squares):
            plain, inside = self.figures(step, number, None), []
            for square in own:
                place = replace(square, number=0, chance=1, chance_in_image=1)
                inside.append(self.figures(step, number, place).squares[0]._replace(square=square))
            known = sum(np.prod(np.subtract(x.stop, x.start)) for x in own)
            images.append(plain._replace(squares=inside, unknown=plain.unknown - known))
        return images

    def best(self, squares):
        by_step = {
            step: [x.agreement for image in self.compared(step, squares) for x in image.squares]
            for step in self.found
        }
        return curve_of(by_step, by_step).best

    def _figures(self, step, number, square):
        truth, found = self.truths[number], self.found[step][number]
        drawn = replace(self.blank, kept=truth, squares=(square,) * bool(square))
        return figures_of(self._stack(truth), found, truth, drawn, self.settings, "")

    def _weights(self, step):
        return [weight_of(each, self.blank) for each in self.found[step]]

    def _stack(self, labels):
        return Stack.of(np.zeros(labels.shape, np.uint8), labels.ndim)


def report(name, study, repeats):
    rng, results = np.random.default_rng(0), defaultdict(list)
    first, last = min(study.found), max(study.found)
    for _ in range(repeats):
        drawn = {step: study.draw(step, max(SQUARES), rng) for step in (first, last)}
        for count in SQUARES:
            for model, step in ("first", first), ("last", last), ("best", last):
                squares = [[x for x in own if x.number <= count] for own in drawn[step]]
                step = study.best(squares) if model == "best" else step
                found = estimate(study.compared(step, squares), as_objects=study.as_objects)
                for each in (x for x in found.quantities if x.true and not found.is_exact):
                    true, (low, _, high) = study.true[each.name], each.true
                    results[model, each.name, count].append(
                        (low <= true <= high, (high - low) / 2 / true)
                    )
    for model, quantity in dict.fromkeys(key[:2] for key in results):
        cells = (
            f"{n} squares {np.mean(own[:, 0]):4.0%} ±{np.median(own[:, 1]):4.0%}"
            for n in SQUARES
            if (own := np.array(results[model, quantity, n])).size
        )
        print(f"{name:15}{model:6}{quantity!s:22}", " | ".join(cells), flush=True)


def main(data, tune, repeats, cases, seed):
    for name in cases:
        case = accuracy.CASES[name]._replace(seconds=20)
        truths, found = predictions(case, data, tune, seed)
        if case.kind == "instance":
            counts = (f"{accuracy.count(each, truths):.2f}" for each in found.values())
            print(f"{name}: found / true is {', '.join(counts)}")
        report(name, Study(truths, found, case.kind == "instance"), repeats)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", nargs="+", choices=accuracy.CASES, default=CASES)
    torch.set_num_threads(1)
    main(**vars(parser.parse_args()))
