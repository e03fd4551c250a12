"""What happened in a run: its findings as JSON, and its history as lines of JSON."""

import copy
import json
import math
import os
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, Self

from livetrain._control import (
    Arrays,
    Finding,
    History,
    HistoryPart,
    Mark,
    Severity,
    parse_json,
    replacing,
)

FINDINGS = "findings.json"
_LINKS = ("layer", "location")  # into the live worker
HISTORY = "history.jsonl"
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
_GROUPS = ("curves", "learning_rates", "epochs")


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
        return parse_json(list[Finding], path.read_bytes())
    except FileNotFoundError:
        return []
    except ValueError:
        return [_lost(path, "earlier findings")]


def _lost(path: Path, what: str) -> Finding:
    return Finding(
        code="run-damaged",
        severity=Severity.WARNING,
        message=f"{path} is damaged, and some {what} are lost.",
        hint=f"The model is not affected. If you need the {what}, restore the file from a backup.",
    )


class Line(NamedTuple):
    """Replaces all of a history from step ``first`` on.

    So the file only ever grows at its end, through rewinds, resumes and failed writes. A line
    that is not marked as ``ahead`` of the checkpoints only counts once its own is there.
    ``abandoned`` is None if that is as it was.
    """

    first: int
    last: int
    part: HistoryPart
    ahead: bool = False
    abandoned: Sequence[HistoryPart] | None = None


def append_history(run: Path, line: Line, check_writer: Callable[[], None] = lambda: None) -> None:
    entry = {"from": line.first, "to": line.last, "ahead": line.ahead, **_encode(line.part)}
    if line.abandoned:
        entry["abandoned"] = [_encode(branch) for branch in line.abandoned]
    text = json.dumps(entry, separators=(",", ":"))
    check_writer()
    with (run / HISTORY).open("ab") as file:
        file.write(f"\n{text}".encode())  # the newline also ends a line that a crash cut short
        file.flush()
        os.fsync(file.fileno())


class JournalReader:
    """Keeps a history up to date with a run's journal, and reads each line once. One thread only.

    Call `read` and then `publish`. The points that do not count yet wait outside the history.
    """

    def __init__(self, run: Path, history: History) -> None:
        self.history = history
        self._path = run / HISTORY
        self.start_over()

    def start_over(self) -> None:
        self._offset = self._reached = self._ahead_to = 0
        self._first_gap = math.inf  # the step after which lines are missing
        self._waiting, self._waiting_from = History(None), 0

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.history, twin._waiting = History(None), History(None)  # noqa: SLF001
        twin.history.copy_from(self.history)
        twin._waiting.copy_from(self._waiting)  # noqa: SLF001
        return twin

    def read(self, last_step: int) -> tuple[int, list[Finding]]:
        """Read the new lines.

        Return the step up to which the history counts with no checkpoint, and a finding if some
        of it up to ``last_step`` is lost.
        """
        was_whole = self._offset > 0 and self._first_gap == math.inf
        self._read_lines()
        if was_whole and self._first_gap < math.inf:  # a network disk may fill a hole in late
            self.start_over()
            self._read_lines()
        whole_to = min(self._first_gap, self._reached)
        findings = [_lost(self._path, "points of the curves")] if whole_to < last_step else []
        return self._ahead_to, findings

    def publish(self, last_step: int) -> None:
        """Bring the history to this step, in one change."""
        history, waiting = self.history, self._waiting
        if last_step + 1 < self._waiting_from:  # what was published no longer counts
            later = waiting.part(0)
            waiting.replace_from(0, history.part(last_step + 1, self._waiting_from - 1))
            waiting.replace_from(self._waiting_from, later)
            self._waiting_from = last_step + 1
        history.replace_from(self._waiting_from, waiting.part(0, last_step))
        history.abandoned = waiting.abandoned
        waiting.replace_from(0, waiting.part(last_step + 1))
        self._waiting_from = last_step + 1

    def _read_lines(self) -> None:
        try:
            file = self._path.open("rb")
        except FileNotFoundError:
            self.start_over()
            return
        with file:
            if os.fstat(file.fileno()).st_size < self._offset:
                self.start_over()
            file.seek(self._offset)
            for text in file:
                if line := _decode_line(text):
                    self._take(line)
                # A later line may cover the steps of a bad one. The last may be half written.
                if line or text.endswith(b"\n"):
                    self._offset += len(text)

    def _take(self, line: Line) -> None:
        if line.first > self._reached:
            self._first_gap = min(self._first_gap, self._reached)
        self._reached = line.last
        self._ahead_to = line.last if line.ahead else min(self._ahead_to, line.first)
        self._waiting_from = min(self._waiting_from, line.first)
        self._waiting.replace_from(line.first, line.part)
        if line.abandoned is not None or line.first == 0:
            self._waiting.abandoned = tuple(line.abandoned or ())


def _encode(part: HistoryPart) -> dict[str, Any]:
    entry: dict[str, Any] = {"marks": part.marks}
    for key in _GROUPS:
        entry[key] = {name: [x.tolist(), y.tolist()] for name, (x, y) in getattr(part, key).items()}
    return {key: value for key, value in entry.items() if value or key == "curves"}


def _decode_line(text: bytes) -> Line | None:
    with suppress(*_MALFORMED):
        entry = json.loads(text)
        branches = None
        with suppress(*_MALFORMED):
            branches = [_decode(branch) for branch in entry["abandoned"]]
        span = int(entry["from"]), int(entry["to"])
        return Line(*span, _decode(entry), bool(entry.get("ahead")), branches)
    return None


def _decode(entry: Mapping[str, Any]) -> HistoryPart:
    """Raise if the curves are malformed. All else can be done without."""
    extras: dict[str, Any] = {}
    with suppress(*_MALFORMED):
        extras["learning_rates"] = _curves(entry["learning_rates"])
    with suppress(*_MALFORMED):
        epochs = _curves(entry["epochs"])
        if all(0 < n < 2**53 for _, numbers in epochs.values() for n in numbers):
            extras["epochs"] = epochs
    with suppress(*_MALFORMED):
        marks = (Mark(array("q", [n])[0], str(kind), str(text)) for n, kind, text in entry["marks"])
        extras["marks"] = tuple(sorted(marks, key=lambda mark: mark.step))
    return HistoryPart(_curves(entry["curves"]), **extras)


def _curves(entry: Mapping[str, Any]) -> dict[str, Arrays]:
    for steps, values in entry.values():
        if not steps or len(steps) != len(values) or sorted(steps) != steps:
            raise ValueError("not a curve")
    return {name: (array("q", x), array("d", y)) for name, (x, y) in entry.items()}
