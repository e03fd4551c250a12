"""The run folder: its format, writing and reading. docs/runs.md describes the format."""

from livetrain._runs.checkpoints import STATE, WEIGHTS, Kind, SavedCheckpoint, Score, best_of
from livetrain._runs.codec import as_stored, encode
from livetrain._runs.folder import RunFolder
from livetrain._runs.journal import Line
from livetrain._runs.reading import Run, load_run
