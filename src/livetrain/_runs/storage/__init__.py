"""The run folder: its format, writing and reading. docs/runs.md describes the format."""

from livetrain._runs.storage.branching import fork, rewind_in_place
from livetrain._runs.storage.checkpoints import (
    STATE,
    WEIGHTS,
    Kind,
    SavedCheckpoint,
    Score,
    best_of,
)
from livetrain._runs.storage.codec import CannotBeStored, as_stored, encode
from livetrain._runs.storage.folder import RunFolder
from livetrain._runs.storage.journal import Line
from livetrain._runs.storage.reading import Run, load_run, read_whole
from livetrain._runs.storage.shards import (
    WAITING,
    Others,
    Shard,
    Share,
    as_shard,
    remove_waiting,
    shard_of,
)
from livetrain._runs.storage.writing import RankFiles
