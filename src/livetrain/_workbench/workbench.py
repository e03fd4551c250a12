"""The dock's model: all that it shows, and all that it can do."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial, wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec

from livetrain._control import AnySnapshot, BadInput, SerialExecutor
from livetrain._workbench import starting
from livetrain._workbench.layers import MAX_LAYER, LabelsLayer, Layer, Pair, Source
from livetrain._workbench.messages import Messages
from livetrain._workbench.previews import ImagePreview
from livetrain._workbench.reopening import described
from livetrain._workbench.run import DockRun
from livetrain._workbench.selection import NO_IMAGE, NO_LABELS, Selection
from livetrain._workbench.settings import Settings
from livetrain._workbench.status import status_lines
from livetrain._workbench.using import Job

P = ParamSpec("P")
Command = Callable[Concatenate["Workbench", P], None]

_MAX_REST = 0.5  # seconds between two looks for strokes, which are to be saved within two
_RETRY_SECONDS = 1.0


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
        self._executor = SerialExecutor("livetrain-dock", drops_at_exit=False)  # the last strokes
        self._pending: dict[str, tuple[Future[Any], Callable[[Any], object]]] = {}
        self._strokes_changed = False
        self._strokes_due = 0.0
        self._run_rate: float | None = None

    # What to show

    @property
    def is_starting(self) -> bool:
        return "start" in self._pending

    @property
    def is_busy(self) -> bool:
        """Whether a run of this dock is starting, training or paused."""
        return self.is_starting or bool(self.run and self.run.trainer and self.run.is_live)

    @property
    def can_continue(self) -> bool:
        run = self.run
        return bool(
            run and run.handle.folder and not (run.obstacle or run.is_live or self.is_starting)
        )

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
        pairs = [described(pair) for pair in self.selection.pairs() if picks]
        captured = [pair.capture() for pair in pairs]
        self._start(partial(starting.new_run, replace(self.settings), pairs, captured))

    @_command
    def continue_training(self) -> None:
        """Train the finished run further, also on the picked layers."""
        if not (self.can_continue and (run := self.run)):
            return
        if not run.trainer:
            self.open_run(run.handle.folder)
            return
        pairs = run.pairs_to_continue(self.selection)
        captured = [pair.capture() for pair in pairs if run.strokes]
        self._start(partial(starting.continued_run, run, replace(self.settings), pairs, captured))

    @_command
    def open_run(self, folder: Any) -> None:
        if self.is_busy:
            raise BadInput("Stop the current run before you open another.")
        self._start(partial(starting.opened_run, Path(folder), self.settings.device))

    def set_learning_rate(self, rate: float) -> None:
        self.settings.learning_rate, self.settings.is_rate_chosen = rate, True
        if self.run and self.run.trainer and self.run.is_live:
            self._await("rate", self.run.handle.set_learning_rate(rate))

    def update_previews(self) -> None:
        for preview in self.previews:
            if not preview.past:
                preview.demand()

    def show_epoch(self, epoch: int | None) -> None:
        """Preview an earlier epoch beside the latest, or stop doing so."""
        self._pending.pop("past", None)
        self._set_previews([preview for preview in self.previews if not preview.past])
        if self.run and epoch is not None:
            self._await("past", self.run.handle.snapshot(epoch), self._add_previews)

    @_command
    def rewind(self, epoch: int) -> None:
        """Go back to an earlier epoch. A finished run is opened again for that, paused."""
        if self.can_continue and self.run and self.run.trainer:
            self._start(
                partial(starting.rewound_run, self.run, replace(self.settings, epochs=0), epoch)
            )
        elif self.run:
            shown = (p.past for p in self.previews if p.past and p.past.epoch == epoch)
            self._await("rewind", self.run.handle.rewind(next(shown, epoch)))

    @_command
    def predict_image(self, out: Path | None = None) -> None:
        """Predict all of the picked image, into a new layer or a file."""
        source = self.picked_source()
        layer = LabelsLayer(
            f"{source.layer.name} prediction",
            None,
            source.geometry,
            origin="prediction",
            image=source.layer,
        )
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
        if starting_run := self._pending.pop("start", None):
            starting_run[0].cancel()
            starting_run[0].add_done_callback(_stop_unwanted)
        self._take_strokes()
        if self.run and self.run.trainer:
            self.run.handle.stop()

    def close(self) -> None:
        self.stop()
        self.cancel_job()
        self._set_previews([])

    # Keeping up

    def layer_changed(self, layer: Layer) -> None:
        """Note that a layer's pixels may have changed. Painting calls this very often."""
        pairs = self.run.pairs if self.run else ()
        self._strokes_changed |= any(layer in (x.labels, *x.source.layers) for x in pairs)

    def poll(self) -> None:
        """Take the results of finished work, hand on new strokes, and catch up with the run."""
        for topic, (future, then) in list(self._pending.items()):
            if future.done() and topic in self._pending:  # an earlier result may have dropped it
                del self._pending[topic]
                with self.messages.reporting(topic):
                    then(future.result())
        if "job" not in self._pending:
            self.job = None
        if not self.run:
            return
        if (
            "strokes" in self.messages.problems
            and time.monotonic() > self._strokes_due + _RETRY_SECONDS
        ):
            self._strokes_changed = True
        if (
            not {"start", "strokes"} & self._pending.keys()
            and time.monotonic() >= self._strokes_due
        ):
            self._take_strokes()
        if "refresh" not in self._pending:
            self._await("refresh", self.run.handle.refresh())
        rates = self.run.handle.status.learning_rates
        if rates and rates[0] != self._run_rate:  # a rewind or a fault may set it back
            self._run_rate = self.settings.learning_rate = rates[0]

    def _await(
        self, topic: str, future: Future[Any], then: Callable[[Any], object] = lambda result: None
    ) -> None:
        self._pending[topic] = future, then

    def _take_strokes(self) -> None:
        run, is_changed, self._strokes_changed = self.run, self._strokes_changed, False
        if not (is_changed and run and run.strokes):
            return
        began = self._strokes_due = time.monotonic()

        def rest(future: object) -> None:
            self._strokes_due = (now := time.monotonic()) + min(2 * (now - began), _MAX_REST)

        future = Future[list[str]]()
        try:
            future = self._executor.submit(
                partial(run.take_strokes, [x.capture() for x in run.pairs])
            )
        except BadInput as problem:
            future.set_exception(problem)
        future.add_done_callback(rest)
        self._await("strokes", future, lambda notes: self.messages.note(*notes))

    def _start(self, make: Callable[[], DockRun]) -> None:
        self._take_strokes()
        self._await("start", self._executor.submit(make), self._show_run)

    def _show_run(self, run: DockRun) -> None:
        last, self.run, self._run_rate = self.run, run, None
        self._set_previews([])
        self._pending.pop("past", None)
        if run.trainer:
            run.trainer.worker.start()
        if last and run.replaces(last):
            self._executor.post(last.restore_saved_strokes)
        if run.brings_layers:
            run.pairs = self.selection.show(run.pairs)
        if run.config:
            if not run.pairs and self.selection.picks[0].image:  # its own images are out of reach
                run.pairs = [Pair(self.picked_source(), None)]
            self.settings.show(run.config, run.pairs)
        self._strokes_changed = True  # there may be some from while the run was getting ready
        self.messages.note(*run.notes)
        self._add_previews(None)

    def _add_previews(self, past: AnySnapshot | None) -> None:
        if (run := self.run) and (config := run.config):
            self.previews += (
                ImagePreview(run.handle, config, x, self.settings, past) for x in run.pairs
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
            self._await("job", SerialExecutor("livetrain-job").submit(partial(job.do, work)), show)


def _stop_unwanted(starting: Future[DockRun]) -> None:
    if not starting.cancelled() and not starting.exception():
        starting.result().handle.stop()
