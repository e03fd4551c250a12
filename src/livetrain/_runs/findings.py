"""The findings of a run, as JSON."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

from livetrain._control import Finding, Severity, Site, replacing

T = TypeVar("T")

FINDINGS = "findings.json"
_LINKS = ("layer", "location")  # into the live worker
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


def write_findings(
    run: Path, findings: Iterable[Finding], check_writer: Callable[[], None]
) -> None:
    check_writer()
    with replacing(run / FINDINGS) as partial:
        entries = ({k: x for k, x in asdict(each).items() if k not in _LINKS} for each in findings)
        partial.write_text(json.dumps(list(entries), indent=1))
        check_writer()


def read_findings(run: Path) -> list[Finding]:
    path = run / FINDINGS
    try:
        return [_finding(entry) for entry in json.loads(path.read_bytes())]
    except FileNotFoundError:
        return []
    except MALFORMED:
        return [lost(path, "earlier findings")]


def _finding(entry: dict[str, Any]) -> Finding:
    sites = (_typed(Site, s, callers=tuple(map(str, s["callers"]))) for s in entry["sites"])
    return _typed(Finding, entry, severity=Severity(entry["severity"]), sites=tuple(sites))


def _typed(record: type[T], entry: dict[str, Any], **converted: Any) -> T:
    types = get_type_hints(record)
    if not all(name in converted or type(value) is types[name] for name, value in entry.items()):
        raise TypeError("a field has the wrong type")
    return record(**entry | converted)


def lost(path: Path, what: str) -> Finding:
    return Finding(
        code="run-damaged",
        severity=Severity.WARNING,
        message=f"{path} is damaged, and some {what} are lost.",
        hint=f"The model is not affected. If you need the {what}, restore the file from a backup.",
    )
