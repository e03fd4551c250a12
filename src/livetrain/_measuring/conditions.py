"""The fields of images' names, such as a well and a treatment, and a summary for each value."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import parse
from natsort import natsorted

from livetrain._control import BadInput
from livetrain._io.names import stem_of
from livetrain._io.opening import has_suffix
from livetrain._measuring.kinds import NO_MEASURE

_EXAMPLE = 'Put each field in braces, as in "{well}_{condition}". Empty braces skip a part.'


def fields_of(pattern: str, name: str) -> dict[str, str]:
    """Return the fields of an image's name, which are empty if it does not fit.

    A pattern with slashes also takes so many of the folders in the name.
    """
    if not pattern:
        return {}
    path = PurePosixPath(name)
    stem = stem_of(path.name) if has_suffix(path.name) else path.name
    parts = [*path.parent.parts, stem][-1 - pattern.count("/") :]
    try:
        parser = parse.compile(pattern)
        found = parser.parse("/".join(parts)) or parser.parse("/".join([*parts[:-1], path.name]))
    except (ValueError, NotImplementedError) as error:
        raise BadInput(f"The pattern {pattern} is not understood ({error}). {_EXAMPLE}") from error
    names = parser.named_fields
    if not names or "[" in "".join(part.partition("}")[0] for part in pattern.split("{")[1:]):
        raise BadInput(f"The pattern {pattern} has no field with a plain name. {_EXAMPLE}")
    values = list(found.named.values()) if found else [""] * len(names)
    return dict(zip(found.named if found else names, map(str, values), strict=True))


def check_names(pattern: str, names: Sequence[str]) -> list[str]:
    """Refuse a pattern that fits no name. Return a note on any others that it does not fit."""
    unfit = [name for name in names if pattern and not any(fields_of(pattern, name).values())]
    if unfit and len(unfit) == len(names):
        raise BadInput(f"The pattern {pattern} fits no name, such as {unfit[0]}. {_EXAMPLE}")
    note = f"{len(unfit)} names do not fit the pattern {pattern}, so their fields are empty"
    return [f"{note}: {', '.join(unfit[:5])}{', …' * (len(unfit) > 5)}"] * bool(unfit)


class Conditions:
    """The mean and the spread of each column, over the images and the objects of each value."""

    def __init__(self) -> None:
        self._sums = defaultdict[tuple[str, ...], dict[str, tuple[int, float, float]]](dict)

    def add(
        self, fields: Mapping[str, str], table: str, unit: str, columns: Mapping[str, Any]
    ) -> None:
        for name, column in columns.items() if fields else ():
            if (values := np.atleast_1d(column)).dtype.kind not in "iuf" or NO_MEASURE.fullmatch(
                name
            ):
                continue
            if not (values := values[np.isfinite(values)].astype(float)).size:
                continue
            for field in fields.items():
                sums = self._sums[*field, table, unit]
                n, mean, squares = sums.get(name, (0, 0.0, 0.0))
                step, total = values.mean() - mean, n + values.size
                squares += values.var() * values.size + step**2 * n * values.size / total
                sums[name] = total, mean + step * values.size / total, squares

    def rows(self) -> Iterator[dict[str, Any]]:
        for key in natsorted(self._sums):
            start = dict(zip(("field", "value", "table", "unit"), key, strict=True))
            for name, (n, mean, squares) in self._sums[key].items():
                spread = math.sqrt(squares / (n - 1)) if n > 1 else math.nan
                yield start | {"column": name, "n": n, "mean": mean, "std": spread}
