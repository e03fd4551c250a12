"""CSV files that a spreadsheet opens as they are meant."""

import csv
import json
import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from livetrain._io.outputs import blaming_the_output, writing_output

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_BATCH = 4096


class Spreadsheet:
    """Collects rows, and writes them under the columns that any of them has. Close it after use.

    Until then the rows wait on the disk, beside the file.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._names: list[str] = []
        with blaming_the_output(path):
            self._waiting = tempfile.TemporaryFile("w+", encoding="ascii", dir=path.parent)  # noqa: SIM115

    @property
    def is_empty(self) -> bool:
        return not self._names

    def add(self, shared: Mapping[str, Any], columns: Mapping[str, Any] | None = None) -> None:
        """Add a row; or with ``columns``, their rows, each after the ``shared`` cells."""
        names = [*shared, *(columns or ())]
        self._add_names(names)
        start = [_cell(value) for value in shared.values()]
        with blaming_the_output(self.path):
            for batch in [[()]] if columns is None else _batches(list(columns.values())):
                rows = [[*start, *map(_cell, row)] for row in batch]
                self._waiting.write(json.dumps([names, rows]) + "\n")

    def write(self) -> None:
        with (
            writing_output(self.path, listed=True) as partial,
            # Without a byte order mark, Excel does not take a file for UTF-8.
            partial.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
        ):
            writer = csv.DictWriter(file, self._names)
            writer.writeheader()
            self._waiting.seek(0)
            for names, rows in map(json.loads, self._waiting):
                writer.writerows(dict(zip(names, row, strict=True)) for row in rows)

    def close(self) -> None:
        with suppress(OSError):  # it would try again to write what did not fit
            self._waiting.close()

    def _add_names(self, names: Sequence[str]) -> None:
        """Put each new column after the one that it follows in its own table."""
        known = set(self._names)
        for number, name in enumerate(names):
            if name not in known:
                self._names.insert(self._names.index(names[number - 1]) + 1 if number else 0, name)


def _batches(columns: Sequence[Any]) -> Iterator[Any]:
    for start in range(0, len(columns[0]), _BATCH):
        yield zip(*(column[start : start + _BATCH].tolist() for column in columns), strict=True)


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return f"'{value}" if value.lstrip(" ").startswith(_FORMULA_STARTS) else value
    if isinstance(value, float | np.floating):
        return f"{value:.14g}" if math.isfinite(value) else ""
    return str(value)
