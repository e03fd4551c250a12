"""The tables of a batch, as CSV files that a spreadsheet opens as they are meant."""

import csv
import json
import math
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from livetrain._io.channels import find_channels
from livetrain._io.outputs import (
    FileKept,
    blaming_the_output,
    check_replaceable,
    remove_if_unchanged,
    writing_output,
)
from livetrain._measuring.columns import Columns, MeasuredFrame, joined, summary
from livetrain._measuring.settings import MeasureSettings

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_BATCH = 4096
_OF_A_CHANNEL = re.compile(r"([a-z]+_intensity_)(\d+)")
_SOME_UNNAMED = (
    "Some channels have no name, so they have columns apart from the named ones: see channels.csv."
)


class Rows(NamedTuple):
    """What one image adds to the tables. ``channels`` has a name, maybe empty, for each."""

    objects: Columns
    image: dict[str, Any]
    frames: list[dict[str, Any]]
    channels: Sequence[str]

    @classmethod
    def of(
        cls, measured: Sequence[MeasuredFrame], settings: MeasureSettings, unusual: str | None
    ) -> Self:
        image, row, frames = measured[0].frame.image, summary(measured, settings), []
        row |= {} if unusual is None else {"unusual": unusual}
        if len(measured) > 1:
            frames = [each.frame.position_columns | summary([each], settings) for each in measured]
            row = {"frames": len(measured)} | row
        return cls(joined(measured), row, frames, image.channel_names or ("",) * image.size("C"))


class Tables:
    """Collects the rows of many files, and writes them to a folder. Close it after use."""

    def __init__(self, folder: Path) -> None:
        paths = [folder / f"{name}.csv" for name in ("objects", "images", "channels", "frames")]
        for path in paths[:-1]:  # now, and not after all the work
            check_replaceable(path)
        self._all = list(map(_Spreadsheet, paths))
        self._objects, self._images, self._channels, self._frames = self._all
        self._stains: list[str] = []

    @property
    def notes(self) -> list[str]:
        return [_SOME_UNNAMED] * ("" in self._stains and any(self._stains))

    def add(self, name: str, series: Sequence[Rows]) -> None:
        for number, rows in enumerate(series, 1):
            start = {"image": name} | ({"series": number} if len(series) > 1 else {})
            numbers = self._numbers_of(rows.channels)
            self._objects.add(start, _renumbered(rows.objects, numbers))
            self._images.add(start | _renumbered(rows.image, numbers))
            for row in rows.frames:
                self._frames.add(start | _renumbered(row, numbers))

    def write(self) -> list[str]:
        """Return the problems with any tables that are kept, because they have been edited."""
        if self._images.is_empty:  # all files failed, and earlier tables are worth more than none
            return []
        if self._frames.is_empty:
            remove_if_unchanged(self._frames.path)
        problems = []
        for table in self._all:
            try:
                if not table.is_empty:
                    table.write()
            except FileKept as error:
                problems.append(str(error))
        return problems

    def close(self) -> None:
        for table in self._all:
            table.close()

    def _numbers_of(self, channels: Sequence[str]) -> list[int]:
        """Number stains from 1 as they turn up, so that a number means the same in every row.

        Channels with no name are matched by their order, and only with others that have none.
        """
        numbers = []
        for name, index in zip(channels, find_channels(channels, self._stains), strict=True):
            if index is None:
                self._stains.append(name)
                self._channels.add({"channel": len(self._stains), "name": name})
            numbers.append(len(self._stains) if index is None else index + 1)
        return numbers


def _renumbered(columns: dict[str, Any], numbers: Sequence[int]) -> dict[str, Any]:
    """Give the intensity columns of an image's channels these numbers."""

    def new_name(name: str) -> str:
        found = _OF_A_CHANNEL.fullmatch(name)
        return f"{found[1]}{numbers[int(found[2]) - 1]}" if found else name

    return {new_name(name): column for name, column in columns.items()}


class _Spreadsheet:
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
