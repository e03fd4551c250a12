"""How good a model is after some seconds of training on one thread, beside its peers.

    .venv/bin/python benchmarks/accuracy.py DATA [--tune] [--seeds N] [--cases NAME ...]

livetrain runs as the command line does, with its default settings. `--tune` scores on a part of
the training split, and leaves the test split unseen. `invariance.py` then changes the images in
ways that should not matter, for the model of the first seed.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import invariance
import numpy as np
import peers
import tifffile
import torch
from scipy import ndimage
from skimage.io import imread
from skimage.metrics import peak_signal_noise_ratio

from livetrain import denoising
from livetrain._jobs import TrainedModel, Trainer, read_data
from livetrain._measuring.scores import class_ious, object_scores, overlaps
from livetrain.recipes import RecipeConfig
from livetrain.segmentation import predict


def ap(found, masks):
    """The mean AP at IoU 0.5."""
    return np.mean([object_scores(overlaps(*x))[0][0.5] for x in zip(found, masks, strict=True)])


def iou(found, masks):
    """The mean IoU of the classes other than background. In strokes, class k is k + 1."""
    ious = [class_ious(overlaps(a - 1, b)) for a, b in zip(found, masks, strict=True)]
    return np.mean([np.mean([x for k, x in each.items() if k]) for each in ious])


def foreground_iou(found, masks):
    return iou(found, [np.uint8(each > 0) for each in masks])


def object_iou(found, masks):
    return foreground_iou([1 + (each > 0) for each in found], masks)


def count(found, masks):
    """The objects found, as a ratio to those that there are."""
    ours, true = (sum(np.count_nonzero(np.unique(x)) for x in each) for each in (found, masks))
    return ours / true


def psnr(found, clean):
    pairs = zip(np.float64(clean), np.float64(found), strict=True)
    return np.mean([peak_signal_noise_ratio(*pair, data_range=255) for pair in pairs])


class Case(NamedTuple):
    data: str
    labels: str
    kind: str
    seconds: int
    measure: Callable
    network: str | None = None
    zoom: int = 1


SQUARES = {"nuclei": (5, 96), "worms": (5, 160), "rods": (4, 64)}  # how many, and their side
IGNORED = 65535
CASES = {
    "nuclei-masks-15": Case("nuclei", "masks", "instance", 15, ap),
    "nuclei-masks": Case("nuclei", "masks", "instance", 60, ap),
    "worms-masks": Case("worms", "masks", "instance", 60, ap),
    "rods-masks": Case("rods", "masks", "instance", 60, ap),
    "plant3d-masks": Case("plant3d", "masks", "instance", 60, ap),
    "nuclei": Case("nuclei", "scribbles", "semantic", 10, foreground_iou),
    "isbi2012": Case("isbi2012", "scribbles", "semantic", 30, foreground_iou),
    "vessels": Case("vessels", "scribbles", "semantic", 30, foreground_iou),
    "nerve": Case("nerve", "scribbles", "semantic", 30, iou),
    "leukocytes": Case("leukocytes", "scribbles", "semantic", 30, iou),
    "leukocytes-dinov2": Case("leukocytes", "scribbles", "semantic", 30, iou, "dinov2"),
    "worms": Case("worms", "scribbles", "instance", 30, ap),
    "rods": Case("rods", "scribbles", "instance", 30, ap),
    "nuclei-objects": Case("nuclei", "scribbles", "instance", 30, ap),
    "nuclei-count": Case("nuclei", "scribbles", "instance", 30, count),
    **{f"{x}-enlarged": Case(x, "scribbles", "instance", 30, ap, zoom=3) for x in SQUARES},
    **{f"{x}-squares": Case(x, "squares", "instance", 30, ap) for x in SQUARES},
    "plant3d": Case("plant3d", "two slices", "semantic", 20, foreground_iou),
    "plant3d-objects": Case("plant3d", "two slices", "instance", 20, object_iou),
    "denoise": Case("denoise_confocal", "clean", "denoise", 60, psnr),
}

INVARIANT = {  # a case for each set
    *(f"{name}-masks" for name in ("nuclei", "worms", "rods", "plant3d")),
    *("nuclei", "isbi2012", "vessels", "nerve", "leukocytes", "plant3d"),
}
ONE_MICRON = {"resolution": (1e4, 1e4), "resolutionunit": "CENTIMETER"}


def split(case, data, tune):
    """Return (image, labels) pairs to train on, and (image, masks) pairs to score on."""
    folder, is_derived = data / case.data, case.labels in ("two slices", "squares")
    training = sorted((folder / "train" / ("masks" if is_derived else case.labels)).iterdir())
    if case.kind == "denoise":  # it is scored on what it is trained on, without the clean images
        return (list(map(read_pair, training)),) * 2
    scored = sorted((folder / ("train" if tune else "test") / "masks").iterdir())
    if tune:
        training = training[:: 2 if case.labels in ("masks", "squares") else 1]
        scored = [x for x in scored if x.name not in {each.name for each in training}] or scored
    pairs = list(map(read_pair, training))
    if case.labels == "two slices":
        pairs = [(image, on_two_slices(masks)) for image, masks in pairs]
    if case.labels == "squares":
        files = (folder / "train" / "scribbles" / each.name for each in training)
        pairs = [(*x, imread(f) if f.exists() else None) for x, f in zip(pairs, files, strict=True)]
    if case.zoom > 1:
        return ([enlarged(case.zoom, *x) for x in each] for each in (pairs, map(read_pair, scored)))
    return pairs, list(map(read_pair, scored))


def enlarged(zoom, image, labels):
    return ndimage.zoom(image, zoom, order=1), ndimage.zoom(labels, zoom, order=0)


def read_pair(labels):
    return imread(labels.parents[1] / "images" / labels.name), imread(labels)


def on_two_slices(masks):
    """Paint every eighth row of two slices, but not near the edge of an object."""
    strokes = np.zeros(masks.shape, np.uint8)
    for z in (len(masks) // 3, 2 * len(masks) // 3):
        is_clear = ndimage.maximum_filter(masks[z], 5) == ndimage.minimum_filter(masks[z], 5)
        strokes[z, 4::8] = ((1 + (masks[z] > 0)) * is_clear)[4::8]
    return strokes


def in_squares(case, triples, seed):
    """Keep the masks in a few random squares around objects, and all strokes."""
    (squares, side), rng = SQUARES[case.data], np.random.default_rng(seed)
    kept = [np.full(masks.shape, IGNORED, np.uint16) for _, masks, _ in triples]
    for number in np.resize(rng.permutation(len(triples)), squares):
        masks = triples[number][1]
        start = np.clip(rng.choice(np.argwhere(masks)) - side // 2, 0, np.array(masks.shape) - side)
        square = tuple(slice(n, n + side) for n in start)
        kept[number][square] = masks[square]
    found = [(image, own, strokes) for (image, _, strokes), own in zip(triples, kept, strict=True)]
    return [each for each in found if each[1].min() < IGNORED or each[2] is not None]


def fit_livetrain(case, pairs, seed):
    with TemporaryDirectory() as name:
        return TrainedModel.open(train_in(Path(name), case, pairs, seed))


def train_in(folder, case, pairs, seed):
    """Return the run's folder."""
    name = str(folder)
    (folder / "strokes").mkdir()
    is_mixed = case.labels == "squares"
    pairs = in_squares(case, pairs, seed) if is_mixed else [(*x, None) for x in pairs]
    for number, (image, labels, strokes) in enumerate(pairs):
        if strokes is not None:
            tifffile.imwrite(folder / "strokes" / f"{number:03}.tif", strokes)
        tifffile.imwrite(folder / f"{number:03}.tif", image, **ONE_MICRON)
        if case.kind != "denoise":
            tifffile.imwrite(folder / f"{number:03}_mask.tif", labels)
    settings = {"kind": case.kind, "seconds": case.seconds, "network": case.network}
    settings |= {"strokes": str(folder / "strokes"), "ignore": IGNORED} if is_mixed else {}
    sparse = case.labels not in ("masks", "squares")
    labels = "" if case.kind == "denoise" else name
    config = RecipeConfig(sparse=sparse, images=name, labels=labels, seed=seed, **settings)
    with Trainer(read_data(config), folder / "run", None, device="cpu").worker as worker:
        worker.start()
        worker.wait()
    return folder / "run"


def predicted_by(trained, image):
    model = trained.model
    if trained.makes_images:
        return denoising.predict(model, image)
    return predict(model, np.moveaxis(image, -1, 0) if image.ndim > model.config.ndim else image)


def score(case, segment, pairs):
    """Return the case's figure, and the time to predict."""
    began = time.perf_counter()
    found = [segment(image) for image, _ in pairs]
    seconds = time.perf_counter() - began
    return case.measure(found, [masks for _, masks in pairs]), seconds


def obeyed(case, segment, pairs):
    """Return the share of its strokes that the class with the lowest share gets."""
    found = np.concatenate([segment(image)[strokes > 0] for image, strokes in pairs])
    found = 1 + (found > 0) if case.kind == "instance" else found
    painted = np.concatenate([strokes[strokes > 0] for _, strokes in pairs])
    return min((found[painted == label] == label).mean() for label in np.unique(painted))


def rivals(case, pairs):
    if (case.labels, case.kind) == ("scribbles", "semantic"):
        yield "random forest", peers.fit_forest(pairs)
    if case.data == "nuclei" and case.zoom == 1:
        is_objects = case.kind == "instance"
        yield "Otsu", peers.otsu_watershed if is_objects else lambda x: 1 + peers.otsu(x)
    if (case.data, case.labels) == ("nuclei", "masks") and find_spec("cellpose"):
        yield "Cellpose 3", peers.fit_cellpose(pairs, case.seconds)


def spread(values):
    return f"{np.median(values):.3f} ({min(values):.3f} to {max(values):.3f})"


def main(data, tune, seeds, cases):
    for name, case in ((name, CASES[name]) for name in cases):
        training, scored = split(case, data, tune)
        trained = [fit_livetrain(case, training, seed) for seed in range(seeds)]
        models = [partial(predicted_by, each) for each in trained]
        scores, times = np.transpose([score(case, each, scored) for each in models])
        print(f"{name}, {case.seconds} s: {case.measure.__name__} {spread(scores)}", flush=True)
        if case.labels == "two slices":
            print(f"  strokes obeyed: {spread([obeyed(case, each, training) for each in models])}")
        if name in INVARIANT:
            invariance.report(case.measure, trained[0], scored)
        for rival, segment in rivals(case, training):
            result, seconds = score(case, segment, scored)
            slower = seconds / np.median(times)
            print(f"  {rival}: {result:.3f}; predicting takes {slower:.1f} times as long")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    torch.set_num_threads(1)
    main(**vars(parser.parse_args()))
