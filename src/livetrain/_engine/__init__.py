"""The task, the worker and its loop, snapshots and previews. Knows nothing of images or Qt."""

from livetrain._engine.distributed import Rank, process_group
from livetrain._engine.guest import Guest
from livetrain._engine.snapshot import Snapshot
from livetrain._engine.task import Task
from livetrain._engine.worker import TrainingWorker

__all__ = ["Guest", "Rank", "Snapshot", "Task", "TrainingWorker", "process_group"]
