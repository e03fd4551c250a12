"""One column of the live tables, by condition or against another."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from natsort import natsorted
from numpy.typing import NDArray

from livetrain._measuring.conditions import fields_of
from livetrain._project.exploring.marking import Judged
from livetrain._project.images.image import ProjectImage
from livetrain._project.results.tables import Table

IMAGE, KIND = "image", "kind"
_MAX_POINTS, _MAX_LINES = 5000, 12
_JITTER = 0.3
_NEVER_POOLED = "class", "unit"


class Plot(NamedTuple):
    """Some of the objects as points, and a ``summary`` of all.

    Attributes
    ----------
    kinds : array of int
        Each point's kind, from 1, or 0 for none.
    joins_next : array of bool
        Whether the next point is of the same track.
    groups, means : list
        If x is no number, what its values 0, 1 and so on stand for, and each one's mean.
    """

    x: NDArray[Any]
    y: NDArray[Any]
    kinds: NDArray[Any]
    joins_next: NDArray[np.bool_]
    places: list[tuple[ProjectImage, tuple[int, ...]]]
    groups: list[str]
    means: list[float]
    summary: str


def columns_of(tables: Mapping[ProjectImage, Table]) -> list[str]:
    """Return those with numbers."""
    own = (
        x
        for table in tables.values()
        for x, column in table.columns.items()
        if column.dtype != object
    )
    return list(dict.fromkeys(own))


def plot_of(
    tables: Mapping[ProjectImage, Table],
    judged: Mapping[Table, Judged],
    kinds: Sequence[str],
    pattern: str,
    x_name: str,
    y_name: str,
) -> Plot:
    """``x_name`` is a column, a field of the ``pattern``, `IMAGE` or `KIND`. Blocks."""

    def column(name: str) -> NDArray[Any]:
        def of(image: ProjectImage, table: Table) -> Any:
            if name == KIND and table in judged:
                return judged[table].kinds
            texts = {IMAGE: image.title, KIND: "", **fields_of(pattern, image.name)}
            if name in texts:
                return np.full(len(table.points), texts[name], object)
            return table.columns.get(name, np.full(len(table.points), np.nan))

        return np.concatenate([of(*each) for each in tables.items()])

    x, y, kind = map(column, (x_name, y_name, KIND))
    lengths = [len(table.points) for table in tables.values()]
    owners, means, lines = np.repeat(range(len(tables)), lengths), [], []
    is_grouped, numbers = x.dtype == object, np.zeros(len(x), int)
    for number, name in enumerate(kinds, 1):
        numbers[kind == name] = number
    labels = x if is_grouped else np.full(len(x), "All", object)
    for name in _NEVER_POOLED:
        if all(name in each.columns for each in tables.values()) and len({*column(name)}) > 1:
            labels = np.where(labels == "", "Others", labels) + ", " + column(name)
    groups = natsorted(set(labels))
    index = {name: number for number, name in enumerate(groups)}
    group = np.array([index[each] for each in labels], int)
    parts = np.split(
        order := group.argsort(kind="stable"), np.searchsorted(group[order], range(1, len(groups)))
    )
    for name, rows in zip(groups or ["All"], parts, strict=True):
        values = y[rows][np.isfinite(y[rows])]
        means.append(float(values.mean()) if values.size else np.nan)
        counts = np.bincount(numbers[rows], minlength=len(kinds) + 1)
        shares = (
            f", {n / len(rows):.1%} {each}" for each, n in zip(kinds, counts[1:], strict=True)
        )
        has_kinds = rows.size and not counts[0] and x_name != KIND
        mean = f"mean {means[-1]:.4g}" if values.size else "none with this measure"
        line = f"{name or 'Others'}: {len(rows):,} in all, {mean}"
        lines.append(line + "".join(shares if has_kinds else ()))
    rng = np.random.default_rng(0)
    x = group + rng.uniform(-_JITTER, _JITTER, len(x)) if is_grouped else x
    tracks = column("track") if x_name in ("frame", "time") else np.full(len(x), np.nan)
    shown = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    shown = shown[rng.permutation(len(shown))[:_MAX_POINTS]]
    shown = shown[np.lexsort((x[shown], tracks[shown], owners[shown]))]
    joins_next = np.append((np.diff(tracks[shown]) == 0) & (np.diff(owners[shown]) == 0), False)
    pairs, starts = list(tables.items()), np.cumsum([0, *lengths])
    own = ((*pairs[owners[n]], n - starts[owners[n]]) for n in shown)
    places = [(image, tuple(table.points[row].tolist())) for image, table, row in own]
    summary = "\n".join(lines[:_MAX_LINES] + ["…"] * (len(lines) > _MAX_LINES))
    groups, means = (groups, means) if is_grouped else ([], [])
    return Plot(
        x[shown], y[shown], numbers[shown], joins_next[: len(shown)], places, groups, means, summary
    )
