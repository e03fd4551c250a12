"""Saving the end of a run in another place, when its own folder stays unusable."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from livetrain._control import BadInput, Finding, FindingLog, History, Severity, after_fork, at_exit
from livetrain._engine.checkpoints.store import Entry
from livetrain._engine.checkpoints.update import FolderUpdate
from livetrain._runs.storage import Line, RunFolder

_logger = logging.getLogger("livetrain")
_waiting: dict[Path, Callable[[], Finding]] = {}  # the runs that no place has taken yet
after_fork(_waiting.clear)


def rescue(
    folder: RunFolder,
    entries: Sequence[Entry],
    history: History,
    log: FindingLog,
    *,
    is_taken_over: bool,
) -> Finding:
    """Write the checkpoints that are in memory to a new run folder, and say where that is.

    If no place takes them, they wait in memory for `finish_rescue` or for the exit.
    """
    held = [entry for entry in entries if entry.checkpoint]
    failures = []
    for place in folder.rescue_places(is_taken_over=is_taken_over):
        try:
            _write(folder.open_rescue_folder(place), held, history, log)
        except Exception as error:
            failures.append(f"{place} ({error})")
            continue
        _waiting.pop(folder.path, None)
        state = f"latest state, after {held[-1].epoch} epochs and {held[-1].step} steps,"
        if is_taken_over:
            return taken_over(folder.path, f" This one's {state} is saved in {place}.")
        return Finding(
            code="save-failed",
            severity=Severity.WARNING,
            message=f"{folder.path} was still unusable when the run ended. Its {state} is "
            f"saved in {place}.",
            hint="Resume the run once its folder works again, and it goes on from that state. "
            "The new place is also a run folder of its own.",
        )
    _waiting[folder.path] = partial(rescue, folder, held, history, log, is_taken_over=is_taken_over)
    return Finding(
        code="save-failed",
        severity=Severity.WARNING,
        message=f"The run's latest state could not be saved to {folder.path}, nor to "
        f"{' or '.join(failures)}. It is only in memory.",
        hint="Free some space before this program ends. Saving is tried again when you continue "
        "the run, and at the exit.",
    )


def taken_over(path: Path, rest: str = "") -> Finding:
    return Finding(
        code="run-taken-over",
        severity=Severity.ERROR,
        message=f"Another worker has taken over {path}, so this one has stopped and left the "
        f"folder alone.{rest}",
        hint="Go on with the run in that folder, or resume this worker's state from where it is "
        "saved. Start a run again only once its last process has ended.",
    )


def finish_rescue(path: Path) -> None:
    """Save what waits in memory for this folder, so that a resume does not leave it behind."""
    if try_again := _waiting.get(path):
        finding = try_again()
        if path in _waiting:
            raise BadInput(f"{finding.message} Free some space, and try again.")


@at_exit
def _finish_all() -> None:
    for try_again in list(_waiting.values()):
        _logger.warning("%s", try_again().message)


def _write(target: RunFolder, entries: Sequence[Entry], history: History, log: FindingLog) -> None:
    earlier, update = target.checkpoints(), FolderUpdate(target, entries)
    part = history.part(0)
    target.append_history(
        Line(0, max(entries[-1].step, part.last_step), part, False, history.abandoned)
    )
    update.write(entries[-1])
    with suppress(Exception):  # the latest is safe
        target.remove(earlier)
        target.write_findings(log.findings)
        for entry in reversed(entries[:-1]):
            update.write(entry)
