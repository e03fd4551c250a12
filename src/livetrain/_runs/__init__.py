"""The run folder: its format, writing and reading. docs/runs.md describes the format."""

from livetrain._runs.checkpoints import STATE, WEIGHTS, Stored
from livetrain._runs.codec import check_storable
from livetrain._runs.folder import RunFolder
from livetrain._runs.reading import Run, best_of, load_run

__all__ = [
    "STATE",
    "WEIGHTS",
    "Run",
    "RunFolder",
    "Stored",
    "best_of",
    "check_storable",
    "load_run",
]
