"""The parts of one worker, and how they are wired."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from livetrain._control import BadInput, Barrier, Events, Finding, FindingLog, History, Lane, weakly
from livetrain._engine.archive import Archive
from livetrain._engine.checkpoint import Checkpoint
from livetrain._engine.keeper import Keeper
from livetrain._engine.options import Options
from livetrain._engine.previews import Previewer
from livetrain._engine.shelf import Shelf
from livetrain._engine.task import Task
from livetrain._integrity import Guard, NoGuard
from livetrain._runs import RunFolder, check_storable


class Assembly:
    """What the worker's commands and the training loop share."""

    def __init__(self, task: Task, options: Options) -> None:
        self.task = task
        self.options = options
        self.history = History()
        self.dispatcher = Lane("livetrain-events")
        self.events = Events(self.dispatcher)
        self.barrier = Barrier(self.events.status_changed._emit)
        self.log = FindingLog(self.barrier.position, weakly(self._on_finding))
        self.guard = NoGuard()
        if options.guard != "off":
            self.guard = Guard(
                task.model,
                task.optimizers,
                self.log,
                trace=options.guard == "trace",
                is_training=self.barrier.is_training,
                defined_at=task._defined_at,
            )
        self.shelf = Shelf(options.keep)
        self.keeper = Keeper(task, self.barrier, self.guard, self.shelf, weakly(self._save_soon))
        self.previewer = Previewer(self.guard)
        self._archive: Archive | None = None

    def open_folder(self, path: Path, resume: bool, settings: Mapping[str, Any]) -> None:
        """Keep the run in a folder from now on, and take over the run that it holds."""
        own = self.options.as_settings()
        if taken := [key for key in own if settings.get(key, own[key]) != own[key]]:
            raise BadInput(f"The worker records its own {taken} in settings. Use other names.")
        sample = Checkpoint.take(self.task, self.keeper.latest)
        check_storable({"model": sample.entries, **sample.rest})
        folder = RunFolder(path, resume=resume)
        try:
            archive = Archive(folder, self.shelf, self.history, self.log)
            if checkpoint := archive.recover():
                checkpoint.check_fits(self.task)
            folder.begin({**settings, **own})
            if checkpoint:
                self.keeper.go_to(checkpoint, "")
        except BaseException:
            folder.close()
            raise
        self.shelf.in_memory = False
        self._archive = archive

    def close_folder(self) -> None:
        """Save what is left to save, and release the folder. Blocks on the disk."""
        if self._archive:
            self._archive.close(self.keeper.latest)

    def keep_lanes_warm(self, warm: bool) -> None:
        for lane in (self.dispatcher, *self._working_lanes()):
            lane.keep_warm(warm)

    def drain_lanes(self) -> None:
        for lane in self._working_lanes():
            lane.drain()

    def _working_lanes(self) -> list[Lane]:
        return [self.previewer.lane, *([self._archive.lane] if self._archive else [])]

    def _on_finding(self, finding: Finding) -> None:
        self.events.finding_reported._emit(finding)
        self._save_soon()

    def _save_soon(self) -> None:
        if self._archive:
            self._archive.save_soon()
