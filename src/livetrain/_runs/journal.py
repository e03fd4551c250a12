"""The history and the findings of a run, as JSON."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path

from livetrain._control import Finding, History, Series, Severity, Site, replacing

HISTORY = "history.jsonl"
FINDINGS = "findings.json"


def append_history(
    run: Path, first_step: int, last_step: int, curves: Mapping[str, Series]
) -> None:
    """Add a line that replaces all points from ``first_step`` on.

    So the file only ever grows at its end, through rewinds, resumes and failed writes.
    """
    points = {name: [series.steps, series.values] for name, series in curves.items()}
    line = json.dumps(
        {"from": first_step, "to": last_step, "curves": points}, separators=(",", ":")
    )
    with (run / HISTORY).open("ab") as file:
        file.write(f"\n{line}".encode())  # the newline also ends a line that a crash cut short
        file.flush()
        os.fsync(file.fileno())


def read_history(run: Path, last_step: int) -> tuple[History, list[Finding]]:
    """Return the history up to a step, and a finding if some of it is lost."""
    history, reached, whole = History(), 0, True
    path = run / HISTORY
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            entry = json.loads(line)
            first = int(entry["from"])
            curves = {
                name: Series(steps=tuple(map(int, steps)), values=tuple(map(float, values)))
                for name, (steps, values) in entry["curves"].items()
            }
            last = int(entry["to"])
        except (ValueError, LookupError, TypeError, AttributeError):
            continue  # harmless if a later line covers the same steps
        whole &= first <= reached
        reached = last
        history.truncate(first - 1)
        history.extend(curves)
    history.truncate(last_step)
    return history, [] if whole and reached >= last_step else [_lost(path, "points of the curves")]


def write_findings(run: Path, findings: Iterable[Finding]) -> None:
    with replacing(run / FINDINGS) as partial:
        partial.write_text(json.dumps([asdict(finding) for finding in findings], indent=1))


def read_findings(run: Path) -> list[Finding]:
    path = run / FINDINGS
    try:
        return [
            Finding(
                **entry
                | {
                    "severity": Severity(entry["severity"]),
                    "sites": tuple(
                        Site(**site | {"callers": tuple(site["callers"])})
                        for site in entry["sites"]
                    ),
                }
            )
            for entry in json.loads(path.read_bytes())
        ]
    except FileNotFoundError:
        return []
    except (ValueError, LookupError, TypeError):
        return [_lost(path, "earlier findings")]


def _lost(path: Path, what: str) -> Finding:
    return Finding(
        code="run-damaged",
        severity=Severity.WARNING,
        message=f"{path} is damaged, and some {what} are lost.",
        hint=f"The model is not affected. If you need the {what}, restore the file from a backup.",
    )
