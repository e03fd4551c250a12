"""Comparing predictions with labels, tile by tile."""

import math
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from statistics import fmean

import numpy as np

from livetrain._control import BadInput
from livetrain._datasets.examples import ignored_in
from livetrain._datasets.labels import LabelImage
from livetrain._io.regions import cover, read_box, start_of, whole
from livetrain._io.stack import Stack
from livetrain._measuring.relabelling import separate_objects
from livetrain._measuring.scores import (
    Overlaps,
    mean_by_key,
    mistakes_in,
    object_scores,
    overlaps,
    without_hidden_objects,
)
from livetrain.recipes import PredictSettings, Recipe, Scores
from livetrain.segmentation._inference.tiles import TILE
from livetrain.segmentation._networks.segmenter import Segmenter


def score_objects(
    recipe: Recipe, model: Segmenter, labelled: Iterable[tuple[Stack, LabelImage]]
) -> Scores:
    counts = [count_overlaps(recipe, model, *each, split=True) for each in labelled]
    if not (counts := [each for each in counts if each]):
        raise BadInput("All pixels are ignored or have no data, so there is nothing to score.")
    ap, f1 = map(mean_by_key, zip(*map(object_scores, counts), strict=True))
    mean = fmean(ap.values())
    lines = [f"at IoU {iou:.2f}  AP {ap[iou]:.3f}  F1 {f1[iou]:.3f}" for iou in ap]
    lines.append(f"mean         AP {mean:.3f} over {len(counts)} images")
    found, true = (sum(len({pair[n] for pair in x} - {0}) for x in counts) for n in (0, 1))
    mistakes = Counter[str]()
    for each in counts:
        mistakes.update(mistakes_in(each))
    error = found / true - 1 if true else None
    share = "" if error is None else f" ({error:+.1%})"
    kinds = ", ".join(f"{number:,} {kind}" for kind, number in mistakes.items())
    lines.append(f"count        {found:,} found, {true:,} labelled{share}: {kinds}")
    values = {"images": len(counts), "ap": ap, "f1": f1, "mean_ap": mean}
    values |= {"found": found, "labelled": true, "count_error": error, **mistakes}
    return Scores(values, lines)


def count_overlaps(
    recipe: Recipe, model: Segmenter, image: Stack, labels: LabelImage, *, split: bool = False
) -> Overlaps:
    """With ``split``, a mask whose objects share values is split into connected components."""
    ndim, frames = model.config.ndim, labels.shape[: -model.config.ndim]
    with ExitStack() as arrays:
        truth = labels
        if split:
            truth = arrays.enter_context(separate_objects(labels, min(ndim, len(labels.shape))))
        predicted = arrays.enter_context(recipe.predict(model, image, PredictSettings()))
        counts, hidden = Counter[tuple[int, int]](), Counter[tuple[int, int]]()
        for box in cover(whole(image.extent), TILE[ndim]):
            ours, theirs = predicted[box], read_box(truth, box)
            if split and frames:  # each frame has objects of its own
                frame = np.ravel_multi_index(start_of(box)[-ndim - len(frames) : -ndim], frames)
                theirs = np.where(theirs, theirs.astype(np.int64) * math.prod(frames) + frame, 0)
            if (ignored := ignored_in(image, labels, box)) is not None:
                hidden.update(overlaps(ours[ignored], ignored[ignored]))
                ours, theirs = ours[~ignored], theirs[~ignored]
            counts.update(overlaps(ours, theirs))
        return without_hidden_objects(counts, hidden) if split else counts
