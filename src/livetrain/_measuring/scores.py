"""How well predictions match labels."""

from collections import Counter
from collections.abc import Sequence, Set
from itertools import count
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

THRESHOLDS = (0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95)

Overlaps = Counter[tuple[int, int]]
"""The pixels with each (predicted, labelled) pair of values. Those of tiles add up."""


def overlaps(predicted: NDArray[Any], labels: NDArray[Any]) -> Overlaps:
    ours, theirs = predicted.ravel(), labels.ravel()
    if not ours.size:
        return Counter()
    # By the run, which is many times faster than sorting pixels.
    starts = np.flatnonzero(np.append(True, (ours[1:] != ours[:-1]) | (theirs[1:] != theirs[:-1])))
    (a, in_a), (b, in_b) = (np.unique(x[starts], return_inverse=True) for x in (ours, theirs))
    pairs, in_pairs = np.unique(in_a * len(b) + in_b, return_inverse=True)
    counts = np.bincount(in_pairs, np.diff(starts, append=ours.size)).astype(int).tolist()
    keys = zip(a[pairs // len(b)].tolist(), b[pairs % len(b)].tolist(), strict=True)
    return Counter(dict(zip(keys, counts, strict=True)))


def class_ious(counts: Overlaps) -> dict[int, float]:
    """Return the intersection over union of each value that either side has."""
    ours, theirs = _areas(counts)
    return {v: counts[v, v] / (ours[v] + theirs[v] - counts[v, v]) for v in sorted(ours | theirs)}


def object_scores(counts: Overlaps) -> tuple[dict[float, float], dict[float, float]]:
    """Return AP, as TP / (TP + FP + FN), and F1 at each IoU threshold. 0 is background."""
    ours, theirs = _areas(counts)
    matches = [(n / (ours[a] + theirs[b] - n), a, b) for (a, b), n in counts.items() if a and b]
    total = len(ours.keys() - {0}) + len(theirs.keys() - {0})
    ap, f1 = {}, {}
    for threshold in THRESHOLDS:
        # From 0.5 on an object has one match at most, unless it is cut into exact halves.
        good = [(a, b) for iou, a, b in matches if iou >= threshold]
        hits = min(len({a for a, _ in good}), len({b for _, b in good}))
        ap[threshold] = hits / (total - hits) if total else 1.0
        f1[threshold] = 2 * hits / total if total else 1.0
    return ap, f1


def matched(counts: Overlaps) -> dict[int, int]:
    """Return the labelled object of each predicted one that has an IoU of 0.5 or more with it."""
    ours, theirs = _areas(counts)
    return {a: b for (a, b), n in counts.items() if a and b and 3 * n >= ours[a] + theirs[b]}


def mistakes_in(
    counts: Overlaps, predicted: Set[int] | None = None, labelled: Set[int] | None = None
) -> Counter[str]:
    """Count the objects that are missed, invented, split and merged; by default among all.

    Two objects belong together if they share half of the smaller. One that is split in three
    counts twice, so the count's error is invented + split - missed - merged.
    """
    ours, theirs = _areas(counts)
    links = [(a, b) for (a, b), n in counts.items() if a and b and 2 * n >= min(ours[a], theirs[b])]
    of_ours, of_theirs = Counter(a for a, _ in links), Counter(b for _, b in links)
    predicted = ours.keys() - {0} if predicted is None else predicted
    labelled = theirs.keys() - {0} if labelled is None else labelled
    return Counter(
        missed=sum(not of_theirs[b] for b in labelled),
        invented=sum(not of_ours[a] for a in predicted),
        split=sum(max(0, of_theirs[b] - 1) for b in labelled),
        merged=sum(max(0, of_ours[a] - 1) for a in predicted),
    )


def changed_objects(counts: Overlaps) -> set[int]:
    """Return the labelled values whose pixels are not just those of one predicted value."""
    ours, theirs = _areas(counts)
    return theirs.keys() - {b for (a, b), n in counts.items() if n == ours[a] == theirs[b]}


def without_hidden_objects(counts: Overlaps, hidden: Overlaps) -> Overlaps:
    """Drop the predicted objects that lie mostly on the ``hidden`` pixels and match nothing.

    The rim of an object in an ignored area would otherwise count as a false one.
    """
    if not hidden:
        return counts
    ours, unseen, found = _areas(counts)[0], _areas(hidden)[0], matched(counts)
    result = Counter[tuple[int, int]]()
    for (a, b), pixels in counts.items():
        result[0 if unseen[a] > ours[a] and a not in found else a, b] += pixels
    return result


def mean_by_key(per_image: Sequence[dict[Any, float]]) -> dict[Any, float]:
    """Average each score over the images that have it."""
    keys = sorted({key for scores in per_image for key in scores})
    return {key: fmean(scores[key] for scores in per_image if key in scores) for key in keys}


def renumbered(labels: NDArray[Any], before: NDArray[Any] | None) -> NDArray[np.uint32]:
    """Give objects the numbers that they had before, so that a preview's colours stay the same."""
    numbers, taken = np.zeros(int(labels.max()) + 1, np.uint32), {0}
    for (new, old), _ in overlaps(labels, before).most_common() if before is not None else ():
        if new and old not in taken and not numbers[new]:
            numbers[new] = old
            taken.add(old)
    free = (number for number in count(1) if number not in taken)
    for new in np.flatnonzero(numbers == 0)[1:]:
        numbers[new] = next(free)
    return numbers[labels]


def _areas(counts: Overlaps) -> tuple[Counter[int], Counter[int]]:
    ours, theirs = Counter[int](), Counter[int]()
    for (a, b), pixels in counts.items():
        ours[a] += pixels
        theirs[b] += pixels
    return ours, theirs
