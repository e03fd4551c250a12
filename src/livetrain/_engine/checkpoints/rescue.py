"""Saving the end of a run in another place, when its own folder stays unusable."""

from collections.abc import Sequence
from contextlib import suppress

from livetrain._control import Finding, FindingLog, History, Severity
from livetrain._engine.checkpoints.retention import Entry
from livetrain._engine.checkpoints.update import FolderUpdate
from livetrain._runs import RunFolder


def rescue(
    folder: RunFolder, entries: Sequence[Entry], history: History, log: FindingLog
) -> Finding:
    """Write the checkpoints that are in memory to a new run folder, and say where that is."""
    held = [entry for entry in entries if entry.checkpoint]
    failures = []
    for place in folder.rescue_places():
        try:
            _write(folder.open_twin(place), held, history, log)
        except Exception as error:
            failures.append(f"{place} ({error})")
            continue
        return Finding(
            code="save-failed",
            severity=Severity.WARNING,
            message=f"{folder.path} was still unusable when the run ended. Its latest state, "
            f"after {held[-1].epoch} epochs and {held[-1].step} steps, is saved in {place}.",
            hint="Resume the run once its folder works again, and it goes on from that state. "
            "The new place is also a run folder of its own.",
        )
    return Finding(
        code="save-failed",
        severity=Severity.WARNING,
        message=f"The run's latest state could not be saved to {folder.path}, nor to "
        f"{' or '.join(failures)}. It is only in memory.",
        hint="Before the program ends, free some space and save worker.snapshot().state_dict().",
    )


def _write(twin: RunFolder, entries: Sequence[Entry], history: History, log: FindingLog) -> None:
    earlier, update = twin.checkpoints(), FolderUpdate(twin, entries)
    curves = history.since(0)
    twin.append_history(0, max([entries[-1].step, *(c.steps[-1] for c in curves.values())]), curves)
    update.write(entries[-1])
    with suppress(Exception):  # the latest is safe
        twin.remove(earlier)
        twin.write_findings(log.findings)
        for entry in reversed(entries[:-1]):
            update.write(entry)
