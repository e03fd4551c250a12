"""The tables as one Excel file. It holds numbers as numbers, so any decimal mark reads them."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import xlsxwriter

from livetrain._measuring.kinds import OF_A_CHANNEL

MAX_ROWS = 2**20 - 1
_POWERS = {
    "": r"centroid_[zyx]|equivalent_diameter|axis_m..or_length|perimeter",
    "²": r"(mean_|image_|surface_|ring_|.*_total_)?area|total_area(_.*)?",
    "³": r"(mean_|image_|ring_|.*_total_)?volume|total_volume(_.*)?",
}

Sheet = tuple[Sequence[str], Iterable[Mapping[str, Any]]]


def header_of(column: str, unit: str | None, stains: Sequence[str]) -> str:
    """Add the channel's name, or the unit, if all rows have the same."""
    if found := OF_A_CHANNEL.fullmatch(column):
        more = stains[int(found[2]) - 1]
    elif power := [x for x, pattern in _POWERS.items() if re.fullmatch(pattern, column, re.DOTALL)]:
        more = "pixels" if unit == "pixel" else unit + power[0] if unit else ""
    else:
        more = "s" * (column == "time")
    return f"{column} ({more})" if more else column


def write_workbook(path: Path, sheets: Mapping[str, Sheet], headers: Mapping[str, str]) -> None:
    with (
        path.open("wb") as file,
        xlsxwriter.Workbook(file, {"constant_memory": True, "use_zip64": True}) as book,
    ):
        bold = book.add_format({"bold": True})
        for title, (names, rows) in sheets.items():
            sheet = book.add_worksheet(title)
            sheet.freeze_panes(1, 0)
            for column, name in enumerate(names):
                sheet.write_string(0, column, header := _text(headers.get(name, name)), bold)
                sheet.set_column(column, column, max(len(header) + 2, 24 * (name == "image")))
            for number, row in enumerate(rows, 1):
                for column, value in enumerate(map(row.get, names)):
                    if isinstance(value, str):
                        sheet.write_string(number, column, _text(value))
                    elif value is not None and math.isfinite(value):
                        sheet.write_number(number, column, value)


def _text(text: str) -> str:
    """A file's name may have bytes that are no letters."""
    return text.encode(errors="replace").decode()
