"""When a run gets the changed labels and the names of the classes. Its `Feed` copies them."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic

import livetrain as lt
from livetrain._control import State, WrongState
from livetrain._io.classes import LabelClass
from livetrain._project.classes import ClassList
from livetrain._project.images.image import ImageSource, ProjectImage
from livetrain._project.images.viewer import ViewerImages
from livetrain._project.messages import Messages
from livetrain._project.scheduler import Scheduler
from livetrain._project.settings import Settings
from livetrain._project.training.feed import Readers, evenly
from livetrain._project.training.launcher import DockRun

_KEY = "feed"
_IDLE_SECONDS, _SHOWING_SECONDS = 1.0, 0.3
_MAX_UNLABELLED_IMAGES = 32  # images that a recipe learns from, if it needs no labels
_EAGER_STEPS, _STEPS_APART = 64, 8  # after a stroke, previews do not wait for the epoch's end


class Feeder:
    """Give it only a run to which the labels mean what they now mean to the user."""

    def __init__(
        self,
        images: ImageSource,
        settings: Settings,
        classes: ClassList,
        scheduler: Scheduler,
        messages: Messages,
    ) -> None:
        self._images, self._settings, self._classes = images, settings, classes
        self._scheduler, self._messages = scheduler, messages
        self._unsent: dict[ProjectImage, None] = {}
        self._unsent_since, self._eager_steps = 0.0, range(0)
        self._saved_classes: Sequence[LabelClass] = ()
        images.changed.connect(self._note_change)

    def first_readers(self) -> Readers:
        """Return all that a run starts with."""
        images = self._images
        if not self._settings.makes_images:
            return self._readers(images.images)
        if isinstance(images, ViewerImages):
            return {x: images.reader(x) for x in [images.current] if x}
        some = (images.images[n] for n in evenly(len(images.images), _MAX_UNLABELLED_IMAGES))
        return {image: images.reader(image) for image in some}

    def begin(self, saved_classes: Sequence[LabelClass]) -> None:
        """A run is starting with the `first_readers`."""
        self._unsent, self._saved_classes = {}, saved_classes

    def add(self, images: Iterable[ProjectImage]) -> None:
        self._unsent = dict.fromkeys(images) | self._unsent

    def cancel(self) -> None:
        self._scheduler.cancel(_KEY)
        self._eager_steps = range(0)

    def poll(self, run: DockRun, *, is_showing: bool) -> None:
        """While a stroke ``is_showing``, preparing it for training waits a moment for the core."""
        if not (is_showing and monotonic() < self._unsent_since + _SHOWING_SECONDS):
            self.send(run)
        self._save_classes(run)
        status = run.handle.status
        if run.worker and status.state is State.RUNNING and status.step in self._eager_steps:
            is_stale = status.step >= run.worker.snapshot().step + _STEPS_APART
            if is_stale and "snapshot" not in self._scheduler:
                self._scheduler.submit("snapshot", partial(_publish, run.worker))

    def send(self, run: DockRun) -> None:
        is_due = self._scheduler.has_rested(_KEY, 0 if self._unsent else _IDLE_SECONDS)
        if not (
            is_due and run.is_live and (feed := run.feed) and (run.trainer or run.takes_labels)
        ):
            return
        readers, self._unsent = self._readers(list(self._unsent)), {}

        def send() -> list[int]:
            new = feed.send(readers, run.learn)
            if run.takes_labels and run.handle.folder:
                feed.save(run.handle.folder)
            return new

        def take(new: list[int]) -> None:
            step = run.handle.status.step
            if any(readers.values()):
                self._eager_steps = range(step + _STEPS_APART, step + _EAGER_STEPS)
            if new and self._settings.kind == kind:
                self.include_learnt(run)
                self._messages.note(f"Now also learning label {', '.join(map(str, new))}.")

        kind = self._settings.kind
        self._scheduler.submit(_KEY, send, take)

    def include_learnt(self, run: DockRun) -> None:
        """Give each value of the label files a class, once the network learns it."""
        if run.feed:
            self._classes.include(value for each in run.feed.examples for value in each.values)

    def _note_change(self, image: ProjectImage) -> None:
        self._unsent_since = self._unsent_since if self._unsent else monotonic()
        self._unsent[image] = None

    def _readers(self, images: Sequence[ProjectImage]) -> Readers:
        """The user's own work comes first, as only so many label files are taken."""
        options, present = self._settings.read_options, set(self._images.images)

        def is_learnt(image: ProjectImage) -> bool:
            is_pending = image.editor is not None and not image.editor.is_settled
            return image in present and (is_pending or image.has_labels(options) or not image.file)

        own_first = sorted(images, key=lambda image: image.store.is_empty)
        return {x: self._images.reader(x) if is_learnt(x) else None for x in own_first}

    def _save_classes(self, run: DockRun) -> None:
        """So that the commands export the names that the user has given since the start."""
        classes, folder = self._classes.for_results(None), run.handle.folder
        is_own = run.feed and run.opened_at is None
        if is_own and folder and run.model and classes and classes != self._saved_classes:
            self._saved_classes, save = classes, run.model.config.save_classes
            self._scheduler.submit("class names", partial(save, folder, classes))


def _publish(worker: "lt.TrainingWorker") -> None:
    with suppress(WrongState):  # it has just finished
        worker.submit(worker.snapshot).result()
