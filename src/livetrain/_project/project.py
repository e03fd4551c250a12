"""A project: images, their labels, a model that learns from those, and its results."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput, Location
from livetrain._drawing.drawn import Drawn
from livetrain._drawing.uncertainty import Place
from livetrain._io.regions import Box, padded
from livetrain._jobs import PIECE_NAME, PieceKey
from livetrain._project.accuracy.curve import AccuracyCurve
from livetrain._project.accuracy.squares import KEY as SQUARE
from livetrain._project.accuracy.squares import Squares
from livetrain._project.carrying_over import CarryOver
from livetrain._project.classes import ClassList
from livetrain._project.editing.corrections import Corrections
from livetrain._project.exploring.explorer import Explorer
from livetrain._project.images.folder import FolderImages
from livetrain._project.images.image import ProjectImage
from livetrain._project.images.viewer import NO_IMAGE, ViewerImages
from livetrain._project.layers import MAX_LAYER, LabelsLayer, LayerList, Source, layers_for
from livetrain._project.memory import release_freed_memory
from livetrain._project.messages import Messages
from livetrain._project.opening import FoundProject, place_in, ways_to
from livetrain._project.results.basis import Basis
from livetrain._project.results.export import ResultFile, export_results
from livetrain._project.results.jobs import Job
from livetrain._project.results.measurements import Measurements
from livetrain._project.results.predictor import BackgroundPredictor
from livetrain._project.results.previews import PreviewList
from livetrain._project.saver import Saver
from livetrain._project.scheduler import Progress, Scheduler
from livetrain._project.settings import Settings, moves_between
from livetrain._project.storage.catalog import remember
from livetrain._project.storage.record import FIRST_MODEL
from livetrain._project.training.training import START, Training

JOB = "job"
_RELEASE_SECONDS = 10.0


class Project:
    """Its images come from a ``folder``, or else from the viewer. It is saved as the user works.

    ``last_export`` is the folder that Export results was last asked to write.
    """

    def __init__(
        self,
        found: FoundProject,
        layers: LayerList,
        settings: Settings,
        scheduler: Scheduler,
        messages: Messages,
    ) -> None:
        self.folder, self.store, self.record = found.location.folder, found.store, found.record
        self._layers, self._settings = layers, settings
        self._scheduler, self._messages = scheduler, messages
        if self.record.settings:
            settings.take_saved(self.record.settings)
        else:
            settings.forget_images()
        self.classes = ClassList(settings)
        self.classes.reset(self.record.classes, self.record.mask_values)

        # Signals hold their listeners weakly.
        self._earlier = earlier = CarryOver(
            self.record, settings, self.classes, messages, self._is_untouched
        )
        self.images: FolderImages | ViewerImages
        common = self.store, settings, scheduler
        if self.folder and found.matches:
            self.images = FolderImages(
                self.folder, found.matches, self.record, self.classes, *common
            )
        else:
            self.images = ViewerImages(layers, messages, *common)
            self.images.restored.connect(earlier.take_task)
            self.images.look_ups.explored.connect(earlier.take_explored)
        self.predictor = BackgroundPredictor(self.images, scheduler, found.counts)
        self.training = Training(
            self.images, layers, *common[:2], self.classes, scheduler, messages
        )
        self.training.current.changed.connect(self._note_model)
        self.corrections = Corrections(scheduler, messages, self._prediction_for)
        self.previews, self.measurements = PreviewList(settings, scheduler), Measurements(scheduler)
        name = self.store.path.name
        self.squares = Squares(
            self.images, self.classes, self.corrections, scheduler, messages, name
        )
        self.scoring = AccuracyCurve(self.images, scheduler)
        live = self.predictor.live
        self.explorer = Explorer(
            self.record, self.store, found.models, self.images, live, settings, scheduler, messages
        )
        self.training.current.loaded.connect(earlier.take_kinds)
        self.last_export: Path | None = None
        self._scanned_strokes: object = None
        counts = self.predictor.as_text if self.folder else None
        self._saver = Saver(
            self.record, self.store, settings, self.classes, counts, scheduler, messages
        )

        messages.note(*found.location.notes)
        if run := found.location.run:
            self.training.open(run, takes_settings=True)
        elif self.record.model:
            self.training.load_model(self.store.path / self.record.model, takes_settings=False)
        elif self.record.run:
            self.training.open(self.store.path / self.record.run, takes_settings=False)

    @property
    def basis(self) -> Basis:
        return Basis.of(self._settings, self.classes, self.training.model)

    @property
    def is_trained(self) -> bool:
        """Whether there is a model that predicts what the user now asks for."""
        model = self.training.model
        return bool(model and model.snapshot and model.config.kind == self._settings.kind)

    @property
    def has_results(self) -> bool:
        return self.is_trained or bool(self.images.tally.checked)

    @property
    def job(self) -> Progress | None:
        return self._scheduler.progress(JOB)

    @property
    def is_too_large_for_a_layer(self) -> bool:
        return bool((source := self.images.source) and math.prod(source.shape) > MAX_LAYER)

    def join_files(self, text: str) -> None:
        """Take other files as the channels. What the marks know stays with its file."""
        before = self._settings.channel_files or []
        self._settings.join_files(text)
        if moves := moves_between(before, self._settings.channel_files or []):
            self.record.kinds = self.record.kinds.with_moved_channels(moves)
            self.predictor.live.want(None, ())  # or the marks would get their old rows back

    def show_epoch(self, epoch: int | None) -> None:
        """Preview an earlier epoch beside the latest, or stop doing so."""
        self._scheduler.cancel("past")
        self.previews.past = None
        if (run := self.training.run) and epoch is not None:
            self._scheduler.expect(
                "past", run.handle.snapshot(epoch), partial(setattr, self.previews, "past")
            )

    def rewind(self, epoch: int) -> None:
        past = self.previews.past
        self.training.rewind(epoch, past if past and past.epoch == epoch else None)

    def go_to(self, location: Location) -> None:
        """Show the place that a finding of the run is about."""
        name, run = Path(location.image).name, self.training.run
        key = PieceKey.of(name) if PIECE_NAME.fullmatch(name) else None
        if not (key and run and run.feed and (image := run.feed.image_of(key.image))):
            raise BadInput(f"That place is in {location.image}, which is not open here.")
        point = np.add(key.start, padded(location.point, len(key.start), 0))
        self.images.go_to(image, Place(1.0, tuple(point.tolist())))

    def start_job(
        self, work: Callable[[Job], Any], then: Callable[[Any], object] | None = None
    ) -> None:
        """Work with a copy of the model. The result is a note, or goes to ``then``."""
        if self.job:
            raise BadInput("Other work is under way. Wait for it, or press Cancel.")
        job = Job(basis := self.basis, self._settings.device, self.explorer.experiment(basis))
        self._scheduler.submit(JOB, partial(work, job), then or self._messages.note)

    def cancel_job(self) -> None:
        if self.job:
            self.job.is_cancelled = True

    def predict_image(self, out: Path | None = None) -> None:
        """Predict all of the current image, into a new layer or a file."""
        if not (self.images.current and (source := self.images.source)):
            raise BadInput(NO_IMAGE)
        read = self.images.reader(self.images.current)
        if out:
            self.start_job(lambda job: job.predict_to_file(read, out))
        else:
            add = partial(self._add_prediction, source, self._settings.makes_images)
            self.start_job(lambda job: job.predict_image(read), add)

    def export_results(self, out: Path) -> None:
        """Write the label images, tables and outlines of all images."""
        self._commit()
        if not (self.has_results and (files := self._result_files())):
            raise BadInput("There are no results yet. Paint and press Train, or load a model.")
        if isinstance(self.images, FolderImages):
            out = self.images.place_for_results(out)
            if self.images.has_label_files:
                self.classes.include_masks()
        has_squares = bool(self.images.tally.squares)
        self.start_job(partial(export_results, files=files, out=out, has_squares=has_squares))
        self.last_export = out

    def poll(self, *, is_dragging: bool) -> None:
        """Pass each stroke on: to the store, to the run, and into the result on screen."""
        images, scheduler, reporting = self.images, self._scheduler, self._messages.reporting
        with reporting("images"):
            is_quiet = not (is_dragging or self.corrections.is_busy)
            images.poll(
                may_switch=is_quiet and (bool(self.folder) or not self.training.is_starting)
            )
            for each in images.editors:
                each.poll(is_dragging=is_dragging)
            self.corrections.poll()
        with reporting("training"):
            self.training.poll(is_showing=self.previews.awaits(self._standing(self.basis)))
        with reporting("exploring"):
            self.explorer.poll(self.basis, has_results=self.has_results)
        with reporting("results"):
            self._poll_results()
        if self.squares.is_wanted:
            with reporting(SQUARE):
                self.squares.go_further(self.basis, self._settings.device)
        self._saver.poll()
        if scheduler.has_rested("memory", _RELEASE_SECONDS):
            scheduler.submit("memory", release_freed_memory)

    def save_as(self, chosen: Path) -> None:
        """Copy the project to a folder, and go on there. Its run stops, and comes back paused."""
        if self.explorer.model != FIRST_MODEL:
            raise BadInput("Go to the first model under Model, and save the project from there.")
        store, name = self.store, self.folder.name if self.folder else "livetrain"

        def move() -> None:
            path = place_in(chosen, name, store.path)
            if run and run.worker:
                run.worker.close()
            store.move_to(path)
            remember(path, self.folder)

        def go_on(_: None) -> None:
            self.record.saved_from = [*self.record.saved_from, str(left)]
            self.record.folders = ways_to(self.folder, store.path) if self.folder else []
            if (model := self.training.model) and model.file:
                model.file = store.path / self.record.model
            self.images.keep_all()
            self.save()
            self._messages.note(f"The project is now saved in {store.path}.")
            if run:
                self.training.open(store.path / self.record.run, takes_settings=False)

        run, left = self.training.run, store.path
        self._scheduler.submit(START, move, go_on)

    def save(self) -> None:
        """Begin to save all that has been painted."""
        self._commit(at_once=True)
        self._saver.save()

    def close(self) -> None:
        """Stop all work. `ProjectStore.close` is left to the caller."""
        self.training.leave()
        self._commit(at_once=True)
        self.squares.withdraw()
        self._saver.hand_to_store()
        self.scoring.poll(self.basis, {})
        self.previews.follow(None, None, self.basis.standing(None))
        for editor in self.images.editors:
            editor.close()
        self._scheduler.cancel_all()

    def _standing(self, basis: Basis) -> Drawn:
        editor = self.images.editor_in_use
        return basis.standing(editor.drawn if editor and not editor.is_locked else None)

    def _poll_results(self) -> None:
        basis, editor = self.basis, self.images.editor
        self.scoring.poll(basis, self.squares.held_out)
        self.previews.follow(basis.model, self.images.source, self._standing(basis))
        following = self._preview_ahead()
        self.measurements.poll(basis, editor, self.previews.present, may_wait=bool(self.job))
        is_wanted = self.folder or self.squares.is_on_its_way or self.images.tally.squares
        if self.predictor.live.experiment or (is_wanted and not self.job):  # a job needs the core
            self.predictor.poll(basis, following, is_urgent=self.squares.is_wanted)
        elif not is_wanted:
            self.predictor.rest()
        strokes = editor.drawn.strokes if editor and self.classes.can_add else None
        if strokes and strokes is not self._scanned_strokes and "classes" not in self._scheduler:
            self._scanned_strokes = strokes
            self._scheduler.submit("classes", strokes.values, self.classes.include)

    def _preview_ahead(self) -> ProjectImage | None:
        """Use what was predicted ahead. Return the next image, once this one has its preview."""
        images, preview = self.images, self.previews.present
        if not (isinstance(images, FolderImages) and images.is_ready and images.shown):
            return None
        if not preview or preview.controller.position:
            return images.after(1)
        labels = self.predictor.kept_for(images.shown.opened.version, preview.model)
        if preview.is_blank and labels is not None:
            preview.begin_with(labels)
        return None

    def _commit(self, *, at_once: bool = False) -> None:
        with self._messages.reporting("images"):
            if isinstance(self.images, ViewerImages):
                self.images.update()
            for editor in self.images.editors:
                editor.commit(at_once=at_once)

    def _note_model(self) -> None:
        run, model, record = self.training.run, self.training.model, self.record
        paths = run.handle.folder if run else None, model.file if model else None
        names = tuple(map(self._saver.name_of, paths))
        if names != (record.run, record.model):
            self.predictor.forget()
        record.run, record.model = names
        self.show_epoch(None)

    def _is_untouched(self) -> bool:
        return not (self.store.is_used or self.training.model or self.training.is_starting)

    def _prediction_for(self, source: Source, box: Box) -> Callable[[], NDArray[Any]]:
        """A correction works on what the user sees, if the preview has all of its frame."""
        if not self.is_trained:
            raise BadInput("There is no result to correct yet. Paint, and press Train.")
        is_volume = min(self._settings.ndim, len(source.shape)) == 3
        if is_volume and self._settings.finds_objects and self.basis.measuring.slicewise:
            raise BadInput(
                "The network is 2D, so its objects are no volumes. Set Stacks back to 2D to "
                "correct them, or train a new network first."
            )
        job, image, preview = (
            Job(self.basis, self._settings.device),
            source.capture(),
            self.previews.present,
        )
        shown = preview.predicted(box) if preview and preview.source is source else None

        def predict() -> NDArray[Any]:
            labels = job.predict(image.stack, box) if shown is None else shown
            return self.classes.classes_in(labels) if job.basis.class_values else labels

        return predict

    def _result_files(self) -> list[ResultFile]:
        options = self._settings.read_options
        return [
            ResultFile(name, self.images.file_reader(series, options), series[0].file)
            for name, series in self.images.files.items()
            if self.is_trained or any(image.is_checked(options) for image in series)
        ]

    def _add_prediction(self, source: Source, is_image: bool, result: NDArray[Any]) -> None:
        name, first = f"{source.layer.name} prediction", source.layer
        if not is_image:
            self._layers.append(
                LabelsLayer(name, result, source.geometry, origin="prediction", image=first)
            )
            return
        if rgb := first.rgb and first.data.dtype == np.uint8 and len(result) == 3:
            result = np.nan_to_num(result).round().clip(0, 255).astype(np.uint8)
        self._layers += layers_for(result, [name], source.geometry, rgb=rgb)
