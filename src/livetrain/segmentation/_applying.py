"""Applying a model to files, and scoring it on them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from livetrain._control import BadInput
from livetrain._imaging.components import Components, scratch
from livetrain._imaging.datasets import Labelled, notes_on
from livetrain._imaging.formats.tiff import software_of
from livetrain._imaging.labels import LabelImage
from livetrain._imaging.opening import open_images
from livetrain._imaging.regions import Box, cover, whole
from livetrain._imaging.stack import Stack
from livetrain._imaging.writing import SIGNATURE, write_labels
from livetrain.segmentation._data import picked
from livetrain.segmentation._network import Segmenter
from livetrain.segmentation._predicting import TILE, Progress, fitted, segmented
from livetrain.segmentation._saved import Recipe
from livetrain.segmentation._scores import (
    Overlaps,
    class_ious,
    mean_by_key,
    object_scores,
    overlaps,
)

_ON_MASKS = "Objects are scored against full masks, in which each value is one object; not strokes."


def predict_files(
    model: Segmenter,
    recipe: Recipe,
    files: Sequence[Path],
    out: Path,
    progress: Progress,
    axes: str | None = None,
) -> tuple[list[str], list[str]]:
    """Write one label TIFF for each file; return the problems with those left out, and notes.

    ``progress`` hears how many files are done, with a fraction for the one at work.
    """
    _check_targets(files, out)
    problems, opened = list[str](), list[Stack]()

    def results(images: list[Stack], done: int) -> Iterator[tuple[Stack, Any]]:
        for image in images:
            with segmented(model, image, progress=lambda part: progress(done + part)) as labels:
                yield image, labels

    try:
        out.mkdir(parents=True, exist_ok=True)
        for done, file in enumerate(files):
            try:
                images = open_images(file, recipe.hints(axes))
                images = [fitted(model, picked(image, recipe)) for image in images]
                write_labels(_target(file, out), results(images, done), series=len(images))
                opened += (image for image in images if image.notes)
            except BadInput as problem:
                problems.append(str(problem))
            progress(done + 1)
    except OSError as error:
        raise BadInput(f"Cannot write to {out}: {error}. Choose another folder.") from error
    return problems, notes_on(opened)


def evaluate(
    model: Segmenter, recipe: Recipe, found: Sequence[Labelled], progress: Progress
) -> tuple[dict[str, Any], list[str]]:
    """Return scores as means over the images, and notes. Objects are scored on full masks."""
    counts = []
    for each in found:
        counts.append(_overlaps(model, fitted(model, picked(each.image, recipe)), each.labels))
        progress(len(counts))
    scores: dict[str, Any] = {"images": len(counts)}
    if model.design.kind == "instance":
        ap, f1 = map(mean_by_key, zip(*map(object_scores, counts), strict=True))
        return scores | {"ap": ap, "f1": f1, "mean_ap": fmean(ap.values())}, [
            _ON_MASKS
        ] * model.design.sparse
    if model.design.sparse:
        counts = [Counter({pair: n for pair, n in each.items() if pair[1]}) for each in counts]
    values = sorted({value for each in counts for _, value in each})
    if not values:
        raise BadInput("The labels are empty, so there is nothing to score.")
    ious = mean_by_key([class_ious(each) for each in counts])
    scores |= {"iou": ious, "mean_iou": fmean(ious.values())}
    if values == sorted(model.classes):
        return scores, []
    unlabelled = ", and takes 0 as unlabelled" if model.design.sparse else ""
    return scores, [
        f"The labels use {values[:12]}, but the model predicts {model.classes}{unlabelled}. The "
        "scores hold only if a value means the same in both."
    ]


def _overlaps(model: Segmenter, image: Stack, labels: LabelImage) -> Overlaps:
    tile = TILE[model.design.ndim]
    boxes = list(cover(whole(image.extent), tile))

    def read(box: Box) -> Any:  # a 3D model gives a lone plane a Z
        return labels[box[-len(labels.shape) :]][(None,) * (len(box) - len(labels.shape))]

    with ExitStack() as arrays:
        truth: Callable[[Box], Any] = read
        if model.design.kind == "instance" and _shares_values(labels, map(read, boxes), len(tile)):
            store = arrays.enter_context(scratch(image.extent, np.uint32, tile))
            truth = Components.of(read, store, tile).__getitem__
        predicted = arrays.enter_context(segmented(model, image))
        counts = Counter[tuple[int, int]]()
        for box in boxes:
            counts.update(overlaps(predicted[box], truth(box)))
        return counts


def _shares_values(labels: LabelImage, tiles: Iterator[Any], ndim: int) -> bool:
    """Whether separate objects may have one value: in colours, a binary mask, or several frames."""
    if labels.kind == "colours" or np.prod(labels.shape[:-ndim]) > 1:
        return True
    values = set[int]()
    for tile in tiles:
        values.update(np.unique(tile[tile != 0]).tolist())
        if len(values) > 1:
            return False
    return True


def _target(file: Path, out: Path) -> Path:
    return out / f"{file.stem or file.resolve().stem}.tif"


def _check_targets(files: Sequence[Path], out: Path) -> None:
    stem, uses = Counter(file.stem.casefold() for file in files).most_common(1)[0]
    if uses > 1:
        raise BadInput(f"{uses} images are named {stem}, and would share one result. Rename them.")
    for file in files:
        target = _target(file, out)
        if target.exists() and (target.samefile(file) or software_of(target) != SIGNATURE):
            raise BadInput(f"The result would overwrite {target}. Choose another folder.")
