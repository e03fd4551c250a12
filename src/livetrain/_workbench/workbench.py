"""The dock's model: all that it shows, and all that it can do."""

import math
import os
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial, wraps
from pathlib import Path
from typing import Concatenate, ParamSpec
from weakref import WeakSet

from livetrain._control import EXIT_TIMEOUT, AnySnapshot, BadInput, SerialExecutor, at_exit
from livetrain._workbench import starting
from livetrain._workbench.background import BackgroundTasks
from livetrain._workbench.continuing import catch_up, with_picked
from livetrain._workbench.drafts import Drafts, update_all
from livetrain._workbench.layers import MAX_LAYER, LabelsLayer, Layer, Pair, Source
from livetrain._workbench.messages import Messages
from livetrain._workbench.previews import ImagePreview
from livetrain._workbench.reopening import described
from livetrain._workbench.selection import NO_IMAGE, NO_LABELS, Selection
from livetrain._workbench.settings import Settings
from livetrain._workbench.starting import DockRun
from livetrain._workbench.status import status_lines
from livetrain._workbench.using import Job

P = ParamSpec("P")
Command = Callable[Concatenate["Workbench", P], None]

_workbenches: "WeakSet[Workbench]" = WeakSet()


def _command(method: Command[P]) -> Command[P]:
    """Make a method clear the messages of the last command, and report its own error."""

    @wraps(method)
    def run(self: "Workbench", /, *args: P.args, **kwargs: P.kwargs) -> None:
        self.poll()
        self.messages.clear()
        with self.messages.reporting("command"):
            method(self, *args, **kwargs)

    return run


class Workbench:
    """One thread uses it, and calls `poll` often. No method blocks, and none raises.

    Importing torch, reading layers and writing files happen in order on another thread. Their
    results change the workbench only in `poll`, so it needs no lock.
    """

    def __init__(self) -> None:
        self.settings = Settings()
        self.selection = Selection(self.settings)
        self.messages = Messages()
        self.run: DockRun | None = None
        self.previews: list[ImagePreview] = []
        self.job: Job | None = None
        self.background = BackgroundTasks(self.messages)
        self.drafts = Drafts(self.selection, self.background, self.messages)
        self._run_rate: float | None = None
        self._process, self._is_closed = os.getpid(), False
        _workbenches.add(self)

    # What to show

    @property
    def is_starting(self) -> bool:
        return "start" in self.background

    @property
    def is_busy(self) -> bool:
        """Whether a run of this dock is starting, training or paused."""
        return self.is_starting or bool(self.run and self.run.worker and self.run.is_live)

    @property
    def can_continue(self) -> bool:
        run = None if self.is_starting else self.run
        return bool(run and run.handle.folder and not run.obstacle and not run.is_live)

    @property
    def can_use_model(self) -> bool:
        latest = self.run and self.run.config and self.run.handle.latest_snapshot
        return bool(latest and latest.step and not self.job)

    @property
    def pair_of_pick(self) -> Pair | None:
        """The run's pair that has the picked image."""
        image, pairs = self.selection.picks[0].image, self.run.pairs if self.run else ()
        return next((pair for pair in pairs if image in pair.source.layers), None)

    @property
    def visible_previews(self) -> list[ImagePreview]:
        """The previews whose image is open; of several images, only the visible ones."""
        found = [p for p in self.previews if p.pair.source.layer in self.selection.layers]
        is_alone = len({preview.pair for preview in found}) == 1
        return [preview for preview in found if is_alone or preview.pair.source.layer.visible]

    @property
    def status(self) -> str:
        return " ".join([*status_lines(self), *self.messages.notes])

    @property
    def problems(self) -> list[str]:
        obstacle = self.run.obstacle if self.run else ""
        return list(filter(None, dict.fromkeys([*self.messages.problems.values(), obstacle])))

    @property
    def is_too_large_for_a_layer(self) -> bool:
        return bool(self.selection.images) and math.prod(self.picked_source().shape) > MAX_LAYER

    def picked_source(self) -> Source:
        """Return the picked image, with the channels that it has in the run if it is in that."""
        pair, pick = self.pair_of_pick, self.selection.picks[0]
        return pair.source if pair else self.selection.source(pick.image, pick.labels)

    # Commands

    @_command
    def add_labels(self) -> None:
        self.selection.add_labels()

    @_command
    def train(self) -> None:
        """Start a new run, on the picked layers or on a folder."""
        if self.is_busy:
            return
        picks = [] if self.settings.image_folder else self.selection.picks
        if not all(pick.image and pick.labels for pick in picks):
            raise BadInput(NO_LABELS if self.selection.images else NO_IMAGE)
        if picks:
            self.selection.bind_labels()
        pairs = [described(pair) for pair in self.selection.pairs() if picks]
        captured = [pair.capture() for pair in pairs]
        self._start(partial(starting.new_run, replace(self.settings), pairs, captured))

    @_command
    def continue_training(self) -> None:
        """Train the finished run further, also on the picked layers."""
        if not (self.can_continue and (run := self.run) and run.config):
            return
        if run.worker:
            self._continue(run)
        elif run.handle.folder:  # another process has trained it so far
            reading = partial(starting.followed_run, run.handle.folder)
            self._start(reading, partial(self._take_over, run))

    @_command
    def open_run(self, folder: str | os.PathLike[str]) -> None:
        if self.is_busy:
            raise BadInput("Stop the current run before you open another.")
        self._start(partial(starting.opened_run, Path(folder), self.settings.device))

    def set_learning_rate(self, rate: float) -> None:
        self.settings.learning_rate, self.settings.is_rate_chosen = rate, True
        if self.run and self.run.worker and self.run.is_live:
            self.background.expect("rate", self.run.handle.set_learning_rate(rate))

    def update_previews(self) -> None:
        for preview in self.previews:
            if not preview.past:
                preview.demand()

    def show_epoch(self, epoch: int | None) -> None:
        """Preview an earlier epoch beside the latest, or stop doing so."""
        self.background.forget("past")
        self._set_previews([preview for preview in self.previews if not preview.past])
        if self.run and epoch is not None:
            self.background.expect("past", self.run.handle.snapshot(epoch), self._add_previews)

    @_command
    def rewind(self, epoch: int) -> None:
        """Go back to an earlier epoch. A finished run is opened again for that, paused."""
        if self.can_continue and self.run and self.run.worker:
            self._start(partial(starting.rewound_run, self.run, replace(self.settings), epoch))
        elif self.run:
            shown = (p.past for p in self.previews if p.past and p.past.epoch == epoch)
            self.background.expect("rewind", self.run.handle.rewind(next(shown, epoch)))

    @_command
    def predict_image(self, out: Path | None = None) -> None:
        """Predict all of the picked image, into a new layer or a file."""
        source = self.picked_source()
        name, geometry = f"{source.layer.name} prediction", source.geometry
        layer = LabelsLayer(name, None, geometry, origin="prediction", image=source.layer)
        self._start_job(partial(Job.predict, image=source.capture(), out=out or layer))

    @_command
    def predict_folder(self, images: Path, out: Path) -> None:
        self._start_job(lambda job: job.predict_folder(images, out))

    @_command
    def export(self, kind: str, out: Path) -> None:
        self._start_job(lambda job: job.export(kind, out))

    def cancel_job(self) -> None:
        if self.job:
            self.job.is_cancelled = True

    def stop(self) -> None:
        """Stop the run, call off one that is starting, and save the latest strokes."""
        if future := self.background.forget("start"):
            future.cancel()
            future.add_done_callback(_stop_unwanted)
        self._send_strokes()
        self.drafts.save(self._saved_by_run)
        if self.run and self.run.worker:
            self.run.handle.stop()

    def close(self) -> None:
        if self._process == os.getpid():  # a forked child has none of the threads
            self._is_closed = True  # until the next `poll`
            self.stop()
            self.cancel_job()
            self._set_previews([])

    def save_at_exit(self) -> None:
        """Save the latest strokes on this thread, because no other can start now. Blocks."""
        if self._process != os.getpid():  # a forked child has only old strokes
            return
        drafts, send = self.drafts.outside(self._saved_by_run), self._sender()
        if self._is_closed:  # later strokes are not its own: another dock may have the layers
            drafts, send = [draft for draft in self.drafts.outside([]) if draft.has_failed], None
        with suppress(Exception):  # a failure has been logged
            update_all(drafts)
        if send and self.background.executor.drain(EXIT_TIMEOUT):
            with suppress(Exception):
                send()

    # Keeping up

    def layer_changed(self, layer: Layer) -> None:
        """Note that a layer's pixels may have changed. Painting calls this very often."""
        if (run := self.run) and run.feed:
            run.feed.has_changes |= any(layer in (x.labels, *x.source.layers) for x in run.pairs)
        if isinstance(layer, LabelsLayer):
            self.drafts.layer_changed(layer)

    def poll(self) -> None:
        """Take the results of finished work, pass on new strokes, and catch up with the run."""
        background, self._is_closed = self.background, False
        background.collect()
        if "job" not in background:
            self.job = None
        self.drafts.poll(self._saved_by_run)
        if not (run := self.run):
            return
        is_sending = self.is_starting or "strokes" in background
        if run.feed and not is_sending and run.feed.is_due:
            self._send_strokes()
        if "refresh" not in background:
            background.expect("refresh", run.refresh())
        rates = run.handle.status.learning_rates
        if rates and rates[0] != self._run_rate:  # a rewind or a fault may set it back
            self._run_rate = self.settings.learning_rate = rates[0]

    @property
    def _saved_by_run(self) -> list[LabelsLayer | None]:
        """The layers whose strokes go to the run folder at present, and not to a draft."""
        run = None if self.is_starting else self.run
        return [pair.labels for pair in run.pairs] if run and run.feed and run.handle.folder else []

    def _sender(self) -> Callable[[], list[str]] | None:
        if not ((run := self.run) and run.feed):
            return None
        drafts = [self.drafts.of(pair) for pair in run.pairs if run.handle.folder]
        return run.feed.sender(run.pairs, drafts)

    def _send_strokes(self) -> None:
        if send := self._sender():
            sending = self.background.executor.submit(send)
            self.background.expect("strokes", sending, lambda notes: self.messages.note(*notes))

    def _start(
        self, make: Callable[[], DockRun], then: Callable[[DockRun], None] | None = None
    ) -> None:
        self._send_strokes()
        making = self.background.executor.submit(make)
        self.background.expect("start", making, then or self._show_run)

    def _continue(self, run: DockRun) -> None:
        pairs, captured = run.pairs, []
        if run.store and run.config:
            pairs = with_picked(pairs, self.selection, run.store, run.config.sparse)
            captured = [pair.capture() for pair in pairs]
        self._start(partial(starting.continued_run, run, replace(self.settings), pairs, captured))

    def _take_over(self, run: DockRun, latest: DockRun) -> None:
        """Continue a run that was followed, with the strokes from there and those from here."""
        if latest.obstacle:
            raise BadInput(latest.obstacle)
        if run.store and latest.store:
            catch_up(run.pairs, run.store, latest.store)
            run.pairs = self.selection.open(latest.pairs[len(run.pairs) :], beside=run.pairs)
            run.store = latest.store
        self._continue(run)

    def _show_run(self, run: DockRun) -> None:
        last, self.run, self._run_rate = self.run, run, None
        self._set_previews([])
        self.background.forget("past")
        if run.worker:
            run.worker.start()
        if last and last.feed and run.takes_over_from(last):
            self.background.executor.post(last.feed.undo_late_strokes)
        elif last and last.feed and last.handle.folder != run.handle.folder:
            self.messages.problems["last run"] = last.feed.save_problem
        if run.brings_layers:
            run.pairs = self.selection.show(run.pairs)
        if run.config:
            if not run.pairs and self.selection.images:  # its own images are out of reach
                run.pairs = [Pair(self.picked_source(), None)]
            self.settings.show(run.config)
        self.selection.set_run(run.pairs)
        self.messages.note(*run.notes)
        self._add_previews(None)

    def _add_previews(self, past: AnySnapshot | None) -> None:
        if (run := self.run) and run.config:
            for pair in run.pairs:
                self.previews.append(
                    ImagePreview(run.handle, run.config, pair, self.settings, past)
                )

    def _set_previews(self, kept: list[ImagePreview]) -> None:
        for preview in set(self.previews) - set(kept):
            preview.controller.close()
        self.previews = kept

    def _start_job(self, work: Callable[[Job], LabelsLayer | str]) -> None:
        def show(result: LabelsLayer | str) -> None:
            self.messages.note(result) if isinstance(result, str) else self.selection.add(result)

        if self.run and self.can_use_model:
            self.job = job = Job(self.run, self.settings.device)
            working = SerialExecutor("livetrain-job").submit(partial(job.do, work))
            self.background.expect("job", working, show)


@at_exit
def _save_all() -> None:
    for workbench in list(_workbenches):
        workbench.save_at_exit()


def _stop_unwanted(starting: Future[DockRun]) -> None:
    if not starting.cancelled() and not starting.exception():
        starting.result().handle.stop()
