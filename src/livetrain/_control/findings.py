"""Findings, their reports, and the log that gathers them."""

import logging
import threading
from collections.abc import Callable, Collection, Hashable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from livetrain._control.context import setting

_logger = logging.getLogger("livetrain")


class Severity(StrEnum):
    """How much a finding matters. Only an error ends or parks a run."""

    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


_LEVELS = {
    Severity.INFO: logging.INFO,
    Severity.WARNING: logging.WARNING,
    Severity.ERROR: logging.ERROR,
}


@dataclass(frozen=True, kw_only=True)
class Site:
    """A line of the user's code, and the part that it played.

    ``callers`` holds the user's lines that led to it, innermost first, as ``path:line``.
    """

    path: str
    line: int
    role: str = ""
    source: str = ""
    callers: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


class Location(NamedTuple):
    """A pixel of an example's image."""

    image: str
    point: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Finding:
    """Something that went wrong in training. ``str(finding)`` is the whole report.

    ``epoch`` and ``step`` count what was complete when it first happened. ``layer`` is a name in
    ``worker.layers``. It and ``location`` link to what the message tells of, and are not saved.
    """

    code: str
    severity: Severity
    message: str
    hint: str
    sites: tuple[Site, ...] = ()
    epoch: int = 0
    step: int = 0
    count: int = 1
    thread: str = field(default_factory=lambda: threading.current_thread().name)
    layer: str = field(default="", compare=False)
    location: Location | None = field(default=None, compare=False)

    def __str__(self) -> str:
        when = f"after {self.epoch} epochs and {self.step} steps, on thread {self.thread!r}"
        if self.count > 1:
            when += f", {self.count} times"
        lines = [f"{self.severity} [{self.code}] {when}", self.message]
        for site in self.sites:
            lines.append(f"  {site.role or 'at'}: {site}")
            if site.source:
                lines.append(f"      {site.source}")
            lines += (f"    called from {caller}" for caller in site.callers)
        return "\n".join([*lines, f"What to do: {self.hint}"])


class FindingLog:
    """The findings of one run. Any thread may report and read.

    Parameters
    ----------
    clock : callable
        Returns the epoch and step to stamp on a new finding.
    announce : callable, optional
        Called with each new finding, but not with repeats.
    ignore : collection of str
        The codes that are switched off. An error that has happened is listed all the same.
    """

    def __init__(
        self,
        clock: Callable[[], tuple[int, int]],
        announce: Callable[[Finding], object] | None = None,
        ignore: Collection[str] = (),
    ) -> None:
        self.ignored = frozenset(ignore)
        self._clock = clock
        self._listeners = [announce] if announce else []
        self._lock = threading.Lock()
        self._rows: dict[Hashable, Finding] = {}
        self._announced: set[Hashable] = set()

    @property
    def findings(self) -> tuple[Finding, ...]:
        with self._lock:
            return tuple(self._rows.values())

    def listen(
        self,
        announce: Callable[[Finding], object],
        clock: Callable[[], tuple[int, int]] | None = None,
    ) -> None:
        """Announce new findings to one more function, and maybe stamp them by another clock."""
        self._listeners, self._clock = [*self._listeners, announce], clock or self._clock

    def restore(self, findings: Iterable[Finding]) -> None:
        """Take over the rows of an earlier run as they are, and announce none."""
        with self._lock:
            self._rows.update((_cause(finding), finding) for finding in findings)

    def report(
        self, finding: Finding, *, count: int = 1, position: tuple[int, int] | None = None
    ) -> Finding:
        """Add a row, or raise the count of the row with the same cause; return the row."""
        if finding.code in self.ignored and finding.severity is not Severity.ERROR:
            return finding
        key = _cause(finding)
        epoch, step = position or self._clock()
        with self._lock:
            known = self._rows.get(key)
            if known:
                row = self._rows[key] = replace(known, count=known.count + count)
            else:
                row = self._rows[key] = replace(finding, epoch=epoch, step=step)
            if key in self._announced:
                return row
            self._announced.add(key)
        _logger.log(_LEVELS[row.severity], "%s", row)
        for listener in self._listeners:
            listener(row)
        return row


_current = ContextVar[FindingLog | None]("livetrain findings", default=None)
reporting_findings = partial(setting, _current)
"""Gives a log what a recipe reports on this thread inside a block."""


def report_finding(finding: Finding) -> None:
    if log := _current.get():
        log.report(finding)


def _cause(finding: Finding) -> Hashable:
    """Return what the repeats of a finding have in common.

    A warning may repeat at every step, with other numbers in its message. An error stops the
    run, and one line can raise many different ones, so each message counts.
    """
    lines = tuple((site.path, site.line) for site in finding.sites)
    message = finding.message if finding.severity is Severity.ERROR else ""
    return finding.code, finding.severity, finding.hint, lines, message
