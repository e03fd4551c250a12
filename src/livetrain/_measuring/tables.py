"""The tables of a batch, as CSV files that a spreadsheet opens rightly, and as an Excel file."""

import csv
import json
import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from livetrain._control import BadInput, as_cell_text
from livetrain._io.channels import find_channels
from livetrain._io.outputs import (
    FileKept,
    blaming_the_output,
    check_replaceable,
    remove_if_unchanged,
    writing_output,
)
from livetrain._measuring.columns import Columns, MeasuredFrame, joined, summary
from livetrain._measuring.conditions import Conditions
from livetrain._measuring.kinds import OF_A_CHANNEL
from livetrain._measuring.settings import MeasureSettings
from livetrain._measuring.workbook import MAX_ROWS, header_of, write_workbook

_BATCH = 4096
_SOME_UNNAMED = (
    "Some channels have no name, so they have columns apart from the named ones: see channels.csv."
)
_TOO_LONG = f"results.xlsx leaves out a table of over {MAX_ROWS:,} rows, which is Excel's limit."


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
        names = "objects", "images", "channels", "frames", "conditions"
        paths = [folder / f"{name}.csv" for name in names]
        self._book = folder / "results.xlsx"
        for path in *paths[:3], self._book:  # now, and not after all the work
            check_replaceable(path)
        self._all = list(map(_Spreadsheet, paths))
        self._objects, self._images, self._channels, self._frames, self._summary = self._all
        self._conditions = Conditions()
        self._stains: list[str] = []
        self._units: set[str] = set()
        self._fields: set[str] = set()

    @property
    def notes(self) -> list[str]:
        notes = [_SOME_UNNAMED] * ("" in self._stains and any(self._stains))
        return notes + [_TOO_LONG] * any(table.length > MAX_ROWS for table in self._all)

    def add(self, name: str, fields: Mapping[str, str], series: Sequence[Rows]) -> None:
        """``fields`` are those of the name."""
        self._fields.update(fields)
        for number, rows in enumerate(series, 1):
            start = {"image": name} | ({"series": number} if len(series) > 1 else {})
            if taken := fields.keys() & {*start, *rows.objects, *rows.image}:
                raise BadInput(
                    f"The tables have a column {min(taken)} already. Give that field another name."
                )
            start, numbers = start | dict(fields), self._numbers_of(rows.channels)
            objects, image = _renumbered(rows.objects, numbers), _renumbered(rows.image, numbers)
            self._conditions.add(fields, "images", image["unit"], image)
            if "pixels" in objects:  # a mean over classes would say nothing
                self._conditions.add(fields, "objects", image["unit"], objects)
            self._units.add(rows.image["unit"])
            self._objects.add(start, objects)
            self._images.add(start | image)
            for row in rows.frames:
                self._frames.add(start | _renumbered(row, numbers))

    def write(self) -> list[str]:
        """Return the problems with any tables that are kept, because they have been edited."""
        if self._images.is_empty:  # all files failed, and earlier tables are worth more than none
            return []
        for row in self._conditions.rows():
            self._summary.add(row)
        for table in (table for table in (self._frames, self._summary) if table.is_empty):
            remove_if_unchanged(table.path)
        problems = []
        for write in *(table.write for table in self._all if not table.is_empty), self._write_book:
            try:
                write()
            except FileKept as error:
                problems.append(str(error))
        return problems

    def close(self) -> None:
        for table in self._all:
            table.close()

    def _write_book(self) -> None:
        tables = self._images, self._objects, self._frames, self._summary, self._channels
        fitting = (x for x in tables if not x.is_empty and x.length <= MAX_ROWS)
        sheets = {table.path.stem: (table.names, table.rows()) for table in fitting}
        unit = min(self._units) if len(self._units) == 1 and "unknown" not in self._units else None
        own = {name for table in tables for name in table.names} - self._fields
        with writing_output(self._book, listed=True) as partial:
            write_workbook(partial, sheets, {x: header_of(x, unit, self._stains) for x in own})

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
        found = OF_A_CHANNEL.fullmatch(name)
        return f"{found[1]}{numbers[int(found[2]) - 1]}" if found else name

    return {new_name(name): column for name, column in columns.items()}


class _Spreadsheet:
    """Collects rows, and writes them under the columns that any of them has. Close it after use.

    Until then the rows wait on the disk, beside the file.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.length = path, 0
        self.names: list[str] = []
        with blaming_the_output(path):
            self._waiting = tempfile.TemporaryFile("w+", encoding="ascii", dir=path.parent)  # noqa: SIM115

    @property
    def is_empty(self) -> bool:
        return not self.names

    def add(self, shared: Mapping[str, Any], columns: Mapping[str, Any] | None = None) -> None:
        """Add a row; or with ``columns``, their rows, each after the ``shared`` cells."""
        names = [*shared, *(columns or ())]
        self._add_names(names)
        start = [x.item() if isinstance(x, np.generic) else x for x in shared.values()]
        with blaming_the_output(self.path):
            for batch in [[()]] if columns is None else _batches(list(columns.values())):
                rows = [[*start, *row] for row in batch]
                self.length += len(rows)
                self._waiting.write(json.dumps([names, rows]) + "\n")

    def write(self) -> None:
        with (
            writing_output(self.path, listed=True) as partial,
            # Without a byte order mark, Excel does not take a file for UTF-8.
            partial.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
        ):
            writer = csv.DictWriter(file, self.names)
            writer.writeheader()
            writer.writerows({name: _cell(x) for name, x in row.items()} for row in self.rows())

    def rows(self) -> Iterator[dict[str, Any]]:
        self._waiting.seek(0)
        for names, rows in map(json.loads, self._waiting):
            yield from (dict(zip(names, row, strict=True)) for row in rows)

    def close(self) -> None:
        with suppress(OSError):  # it would try again to write what did not fit
            self._waiting.close()

    def _add_names(self, names: Sequence[str]) -> None:
        """Put each new column after the one that it follows in its own table."""
        known = set(self.names)
        for number, name in enumerate(names):
            if name not in known:
                self.names.insert(self.names.index(names[number - 1]) + 1 if number else 0, name)


def _batches(columns: Sequence[Any]) -> Iterator[Any]:
    for start in range(0, len(columns[0]), _BATCH):
        yield zip(*(column[start : start + _BATCH].tolist() for column in columns), strict=True)


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return as_cell_text(value)
    if isinstance(value, float):
        return f"{value:.14g}" if math.isfinite(value) else ""
    return str(value)
