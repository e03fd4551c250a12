"""The parts of one worker, and how they are wired."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from livetrain._control import (
    BadInput,
    Barrier,
    Events,
    Finding,
    FindingLog,
    History,
    Lane,
    Series,
    State,
    Status,
    weakly,
)
from livetrain._engine.archive import Archive
from livetrain._engine.checkpoint import Checkpoint
from livetrain._engine.distributed import group_of
from livetrain._engine.keeper import Keeper
from livetrain._engine.options import Options
from livetrain._engine.previews import Previewer
from livetrain._engine.shelf import Shelf
from livetrain._engine.solo import Solo
from livetrain._engine.task import Task
from livetrain._integrity import Guard, NoGuard
from livetrain._runs import RunFolder, check_storable


class Assembly:
    """What the worker's commands and the training loop share."""

    def __init__(self, task: Task, options: Options) -> None:
        group = group_of(task.model, options.distributed)
        if group and options.on_fault != "fail":
            raise BadInput(
                "A distributed run cannot pause after a fault, which may break its process "
                "group. Leave out on_fault, and go on from run_dir with resume=True."
            )
        self.task = task
        self.options = options
        self.history = History()
        self.dispatcher = Lane("livetrain-events")
        self.events = Events(self.dispatcher)
        self.barrier = Barrier(partial(_announce, self.events, self.history))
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
        self.shelf = Shelf(1 if group and group.rank() else options.keep)  # rank 0 saves
        self.keeper = Keeper(task, self.barrier, self.guard, self.shelf, weakly(self._save_soon))
        shared = task, self.barrier, self.guard, self.keeper, self.log
        self.team = Solo(*shared)
        if group:
            from livetrain._engine.distributed.team import Team

            self.team = Team(group, *shared)
        self.previewer = Previewer(self.guard)
        self._archive: Archive | None = None

    def open_folder(self, path: Path | None, resume: bool, settings: Mapping[str, Any]) -> None:
        """Keep the run in a folder from now on, and take over the run that it holds.

        In a distributed run only the arguments of rank 0 count.
        """
        self.team.is_saved = self.team.on_first(lambda: path is not None)
        saved = self.team.on_first(lambda: self._open_here(path, resume, settings))
        if saved and self.team.rank:
            checkpoint, curves = saved
            checkpoint = checkpoint.for_rank(self.team.rank, self.task)
            checkpoint.check_fits(self.task)
            self.history._extend(curves)
            self.keeper.go_to(checkpoint, "")

    def _open_here(
        self, path: Path | None, resume: bool, settings: Mapping[str, Any]
    ) -> tuple[Checkpoint, dict[str, Series]] | None:
        if path is None:
            if resume:
                raise BadInput("resume=True needs the run_dir to resume from.")
            return None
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
        self._archive = archive
        return (checkpoint, dict(self.history)) if checkpoint else None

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


def _announce(events: Events, history: History, status: Status) -> None:
    if status.state is State.PAUSED:
        history._mark(status.step, "pause")
    events.status_changed._emit(status)
