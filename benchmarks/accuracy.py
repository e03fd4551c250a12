"""How good a model is after a time budget, on one thread, beside its peers.

    .venv/bin/python benchmarks/accuracy.py DATA [--tune] [--seeds N]

livetrain runs as the command line does, with its default settings. Budgets are for a machine on
which the plain U-Net takes 0.28 s a step, and are scaled to this one. `--tune` scores on a part
of the training split, and leaves the test split unseen.
"""

import argparse
import shutil
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import peers
import torch
from skimage.io import imread

from livetrain._imaging.scores import class_ious, object_scores, overlaps
from livetrain._jobs import RecipeRun, read_data
from livetrain.recipes import RecipeConfig
from livetrain.segmentation import load_model, predict

REFERENCE_STEP = 0.28
CASES = [  # the data set, its labels, the budget, the target
    ("nuclei", "masks", 15, 0.73),
    ("nuclei", "masks", 60, 0.78),
    ("nuclei", "scribbles", 10, 0.82),
    ("isbi2012", "scribbles", 30, 0.60),
    ("plant3d", "masks", 60, None),
]


def split(folder, labels, tune):
    """Return the files to train on, and (image, masks) pairs to score on."""
    training = sorted((folder / "train" / labels).iterdir())
    scored = sorted((folder / ("train" if tune else "test") / "masks").iterdir())
    if tune:
        training = training[:: 2 if labels == "masks" else 1]
        scored = [file for file in scored if file.name not in {each.name for each in training}]
    return training, [read_pair(file) for file in scored]


def read_pair(labels):
    return imread(labels.parents[1] / "images" / labels.name), imread(labels)


def fit_livetrain(files, seconds, seed):
    sparse = files[0].parent.name == "scribbles"
    with TemporaryDirectory() as folder:
        for file in files:
            shutil.copy(file, folder)
        images, kind = str(files[0].parents[1] / "images"), "semantic" if sparse else "instance"
        config = RecipeConfig(
            kind=kind, sparse=sparse, images=images, labels=folder, seconds=seconds, seed=seed
        )
        data, run = read_data(config), Path(folder, "run")
        with RecipeRun(data, run, None, device="cpu").worker as worker:
            worker.start()
            worker.wait()
        return partial(predict, load_model(run))


def score(segment, pairs, labels):
    """Return the mean AP at IoU 0.5, or the mean IoU of label 2; and the time to predict."""
    began = time.perf_counter()
    found = [segment(image) for image, _ in pairs]
    seconds, both = time.perf_counter() - began, zip(found, (m for _, m in pairs), strict=True)
    if labels == "masks":
        return np.mean([object_scores(overlaps(a, b))[0][0.5] for a, b in both]), seconds
    return np.mean([class_ious(overlaps(a == 2, b > 0))[True] for a, b in both]), seconds


def rivals(name, labels, files, seconds):
    if labels == "scribbles":
        yield "random forest", peers.fit_forest(list(map(read_pair, files)))
    if name == "nuclei":
        yield "Otsu", peers.otsu_watershed if labels == "masks" else lambda x: 1 + peers.otsu(x)
    if (name, labels) == ("nuclei", "masks") and find_spec("cellpose"):
        yield "Cellpose 3", peers.fit_cellpose(list(map(read_pair, files)), seconds)


def main(data, tune, seeds, cases):
    scale = peers.plain_step_seconds() / REFERENCE_STEP
    print(f"Budgets are scaled by {scale:.2f}.")
    for name, labels, budget, target in (CASES[number] for number in cases):
        files, pairs = split(data / name, labels, tune)
        if not pairs:
            continue
        results = [
            score(fit_livetrain(files, budget * scale, s), pairs, labels) for s in range(seeds)
        ]
        scores, times = np.transpose(results)
        print(f"{name}, {labels}, {budget} s; the target is {target}")
        ours = f"{min(scores):.3f}, the worst of {scores.round(3)}"
        print(f"  {'livetrain':14}{ours}; predicts in {np.median(times):.2f} s")
        for rival, segment in rivals(name, labels, files, budget * scale):
            result, seconds = score(segment, pairs, labels)
            print(
                f"  {rival:14}{result:.3f}; takes {seconds / np.median(times):.1f} times as long",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cases", type=int, nargs="+", default=range(len(CASES)))
    torch.set_num_threads(1)
    main(**vars(parser.parse_args()))
