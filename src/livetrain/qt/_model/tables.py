"""A run's curves as a CSV file, and a table of the settings in which runs differ."""

import csv
import heapq
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, repeat
from pathlib import Path
from typing import Any

from livetrain._control import LEARNING_RATE, History, as_cell_text, replacing
from livetrain._runs.handles import RunHandle

_MAX_COLUMNS = 40
_MAX_DEPTH = 8
_ABSENT = "—"


def write_csv(history: History, path: Path) -> None:
    """Write one row for each step and one column for each curve. Not for the GUI thread.

    A learning rate has a value where it changes.
    """
    sources = {name: curves for curves in (history.learning_rates, history) for name in curves}
    names = sorted(sources, key=lambda name: sources[name] is not history)
    columns = (zip(*sources[name].arrays(name, 0), repeat(n)) for n, name in enumerate(names))
    points = heapq.merge(*columns, key=lambda point: point[0])
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        # A spreadsheet would run a name that looks like a formula.
        table.writerow(["step", *map(as_cell_text, names)])
        for step, logged in groupby(points, key=lambda point: point[0]):
            values = {column: value for _, value, column in logged}
            table.writerow([step, *(values.get(column, "") for column in range(len(names)))])


def differing_settings(runs: Sequence[RunHandle]) -> list[list[str]]:
    """Return a row with the names of the settings that differ, then one of values for each run."""
    settings = [_settings_of(run) for run in runs]
    keys = list(dict.fromkeys(key for each in settings for key in each))
    keys = [key for key in keys if len({each.get(key) for each in settings}) > 1][:_MAX_COLUMNS]
    header = keys or ["No setting differs"] * (len(runs) > 1)
    return [header, *([each.get(key, _ABSENT) for key in keys] for each in settings)]


def _settings_of(run: RunHandle) -> dict[str, str]:
    """Return a run's settings as text. Its first learning rate counts as one."""
    settings = dict(_flattened(run.settings))
    if first := run.history.learning_rates.arrays(LEARNING_RATE, 0, 1)[1]:
        settings["learning rate at start"] = f"{first[0]:g}"
    return settings


def _flattened(settings: Mapping[str, Any], *above: str) -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, Mapping) and len(above) < _MAX_DEPTH:
            yield from _flattened(value, *above, str(key))
        else:
            yield ".".join((*above, str(key))), _as_text(value)


def _as_text(value: Any, depth: int = 0) -> str:
    """Give a worker's setting and its saved form the same text: JSON has no tuples."""
    if isinstance(value, list | tuple) and depth < _MAX_DEPTH:
        return f"[{', '.join(_as_text(each, depth + 1) for each in value)}]"
    return str(value)
