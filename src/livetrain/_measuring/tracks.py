"""Linking objects through time. laptrack links them and closes gaps; divisions are found here."""

from collections import Counter
from collections.abc import Sequence
from itertools import count, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Lengths are in typical diameters.
MAX_GAP = 2  # frames in which an object may be missing
# From frame to frame it may move so many typical steps, within these limits.
_STEPS, _LEAST_REACH, _REACH = 4, 1.25, 2.5
_AT_REST = 0.4  # objects that move less than this have no drift to take out
_SHRUNK = 0.8  # of the mother's area or volume
_LEAST_SHARE, _LEAST_AT_EDGE = 0.1, 0.25  # of the same; less is a speck, or a cell that comes in
_OFF_CENTRE = 0.35  # of the distance between two daughters
_EDGE = 1.5  # an object that is this near may have come into view
_TRIED = 64  # objects, for the drift

Node = tuple[int, int]
"""A frame, and a row in it."""
Points = NDArray[np.float64]
"""A row for each object: its centre, and then its diameter."""


def tracks_of(
    centres: Sequence[NDArray[Any]], diameters: Sequence[NDArray[Any]], field: ArrayLike
) -> list[tuple[NDArray[np.int64], NDArray[np.float64]]]:
    """Return each frame's tracks, counted from 1, and their parents, or NaN.

    A track ends at a division, and each daughter begins one. ``field`` is the last pixel's Y and X.
    """
    origins = dict[Node, Node]()
    if sum(len(each) > 0 for each in diameters) > 1:
        size = np.median(np.concatenate(diameters))
        points = [np.c_[at, own] / size for at, own in zip(centres, diameters, strict=True)]
        drift = np.zeros(points[0].shape[1] - 1)
        for before, after in pairwise([each for each in points if len(each)]):
            drift = drift + _drift(before[:, :-1], after[:, :-1] - drift)
            after[:, :-1] -= drift
        origins = _links(points)
        to_edge = [
            np.minimum(at[:, -2:], np.subtract(field, at[:, -2:])).min(axis=1) / size
            for at in centres
        ]
        origins |= _divisions(points, origins, to_edge)
    found = [(np.zeros(len(x), np.int64), np.full(len(x), np.nan)) for x in centres]
    numbers, daughters = count(1), Counter(origins.values())
    for frame, (tracks, parents) in enumerate(found):
        for row in range(len(tracks)):
            if (origin := origins.get((frame, row))) is None:
                tracks[row] = next(numbers)
                continue
            track, parent = (column[origin[1]] for column in found[origin[0]])
            is_same = daughters[origin] == 1
            tracks[row], parents[row] = (track, parent) if is_same else (next(numbers), track)
    return found


def _drift(before: Points, after: Points) -> NDArray[np.float64]:
    """Return how all objects have moved together, if that fits far better than staying."""
    from scipy.spatial import KDTree  # slow to import

    tree, some = KDTree(before), after[:: len(after) // _TRIED + 1]

    def misfits(shifts: Points) -> NDArray[np.float64]:
        return np.median(tree.query(some - shifts[:, None])[0], axis=1)

    none = np.zeros(before.shape[1])
    if min(len(before), len(after)) < 2 or (at_rest := misfits(none[None])[0]) < _AT_REST:
        return none
    middle = some[np.linalg.norm(some - some.mean(0), axis=1).argsort()[:3]]
    nearest = before[tree.query(middle, min(_TRIED, len(before)))[1]]
    shifts = np.r_[[after.mean(0) - before.mean(0)], np.concatenate(middle[:, None] - nearest)]
    best = shifts[misfits(shifts).argmin()]
    best = best + np.mean(some - best - before[tree.query(some - best)[1]], axis=0).clip(-0.5, 0.5)
    return best if misfits(best[None])[0] < min(1, at_rest / 2) else none


def _links(points: list[Points]) -> dict[Node, Node]:
    """Return the object that each has come from."""
    from laptrack import LapTrack  # slow to import
    from scipy.spatial import KDTree

    pairs = pairwise(each for each in points if len(each))
    step = np.median(np.concatenate([KDTree(before).query(after)[0] for before, after in pairs]))
    limit = float(np.clip(_STEPS * step, _LEAST_REACH, _REACH)) ** 2
    tracker = LapTrack(
        cutoff=limit,
        gap_closing_cutoff=2 * limit,
        gap_closing_max_frame_count=MAX_GAP + 1,
        track_start_cost=limit / 2,
        track_end_cost=limit / 2,
        segment_start_cost=limit,
        segment_end_cost=limit,
    )
    return {(int(t), int(n)): (int(s), int(m)) for (s, m), (t, n) in tracker.predict(points).edges}


def _divisions(
    points: list[Points], origins: dict[Node, Node], to_edge: list[NDArray[Any]]
) -> dict[Node, Node]:
    """Return the mother of each new object that has a sister: both shrank, or she was between.

    laptrack would take the nearest object, also for one that has only come into view. Near the
    edge, where objects come and go and look smaller, it takes both signs.
    """
    found, choices = dict[Node, Node](), list[tuple[float, Node, Node]]()
    for frame, now in enumerate(points):
        linked = [row for row in range(len(now)) if (frame, row) in origins]
        if not linked:
            continue
        mothers = [origins[frame, row] for row in linked]
        before, sisters = np.array([points[t][row] for t, row in mothers]), now[linked]
        ndim = now.shape[1] - 1
        for row in set(range(len(now))) - set(linked):
            off_centre = np.linalg.norm(((now[row] + sisters) / 2 - before)[:, :-1], axis=1)
            apart = np.linalg.norm((now[row] - sisters)[:, :-1], axis=1)
            shares = [(x[..., -1] / before[:, -1]) ** ndim for x in (now[row], sisters)]
            has_shrunk = np.maximum(*shares) < _SHRUNK
            was_between = off_centre < _OFF_CENTRE * apart
            if to_edge[frame][row] < _EDGE:
                fits = has_shrunk & was_between & (np.minimum(*shares) > _LEAST_AT_EDGE)
            else:
                fits = (has_shrunk | was_between) & (np.minimum(*shares) > _LEAST_SHARE)
            fits &= (off_centre < _REACH / 2) & (apart < 2 * _REACH)
            costs = off_centre + apart / 4 + np.abs(np.log(shares[0] + shares[1]))
            choices += [(costs[n], (frame, row), mothers[n]) for n in np.flatnonzero(fits)]
    taken = set[Node]()
    for _, daughter, mother in sorted(choices):
        if daughter not in found and mother not in taken:
            found[daughter] = mother
            taken.add(mother)
    return found
