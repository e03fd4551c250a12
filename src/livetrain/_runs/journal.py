"""The history and the findings of a run, as JSON."""

import json
import os
from array import array
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

from livetrain._control import Finding, History, Series, Severity, Site, replacing

T = TypeVar("T")

HISTORY = "history.jsonl"
FINDINGS = "findings.json"
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


def append_history(
    run: Path, first_step: int, last_step: int, curves: Mapping[str, Series], *, ahead: bool
) -> None:
    """Add a line that replaces all points from ``first_step`` on.

    So the file only ever grows at its end, through rewinds, resumes and failed writes. A line
    that is not marked as ``ahead`` of the checkpoints only counts once its own is there.
    """
    points = {name: [series.steps, series.values] for name, series in curves.items()}
    entry = {"from": first_step, "to": last_step, "ahead": ahead, "curves": points}
    line = json.dumps(entry, separators=(",", ":"))
    with (run / HISTORY).open("ab") as file:
        file.write(f"\n{line}".encode())  # the newline also ends a line that a crash cut short
        file.flush()
        os.fsync(file.fileno())


def read_history(run: Path, history: History, last_step: int) -> tuple[int, list[Finding]]:
    """Fill a history.

    Return the step up to which it counts with no checkpoint, and a finding if some of it up to
    ``last_step`` is lost.
    """
    reached, ahead_to, whole = 0, 0, True
    path = run / HISTORY
    for first, last, ahead, curves in _lines(path) if path.exists() else ():
        whole &= first <= reached or reached >= last_step
        reached, ahead_to = last, last if ahead else min(ahead_to, first)
        history.truncate(first - 1)
        history.extend(curves)
    is_lost = not whole or reached < last_step
    return ahead_to, [_lost(path, "points of the curves")] if is_lost else []


def _lines(path: Path) -> Iterator[tuple[int, int, bool, dict[str, Series]]]:
    with path.open("rb") as file:
        for line in file:
            with suppress(*_MALFORMED):  # harmless if a later line covers the same steps
                entry = json.loads(line)
                curves = {name: _series(*xy) for name, xy in entry["curves"].items()}
                yield int(entry["from"]), int(entry["to"]), bool(entry.get("ahead")), curves


def _series(steps: list[int], values: list[float]) -> Series:
    if not steps or len(steps) != len(values) or sorted(steps) != steps:
        raise ValueError("not a curve")
    return Series(steps=tuple(array("q", steps)), values=tuple(array("d", values)))


def write_findings(run: Path, findings: Iterable[Finding]) -> None:
    with replacing(run / FINDINGS) as partial:
        partial.write_text(json.dumps([asdict(finding) for finding in findings], indent=1))


def read_findings(run: Path) -> list[Finding]:
    path = run / FINDINGS
    try:
        return [_finding(entry) for entry in json.loads(path.read_bytes())]
    except FileNotFoundError:
        return []
    except _MALFORMED:
        return [_lost(path, "earlier findings")]


def _finding(entry: dict[str, Any]) -> Finding:
    sites = (_typed(Site, s, callers=tuple(map(str, s["callers"]))) for s in entry["sites"])
    return _typed(Finding, entry, severity=Severity(entry["severity"]), sites=tuple(sites))


def _typed(record: type[T], entry: dict[str, Any], **converted: Any) -> T:
    types = get_type_hints(record)
    if not all(name in converted or type(value) is types[name] for name, value in entry.items()):
        raise TypeError("a field has the wrong type")
    return record(**entry | converted)


def _lost(path: Path, what: str) -> Finding:
    return Finding(
        code="run-damaged",
        severity=Severity.WARNING,
        message=f"{path} is damaged, and some {what} are lost.",
        hint=f"The model is not affected. If you need the {what}, restore the file from a backup.",
    )
