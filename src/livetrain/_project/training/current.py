"""The model that a project uses, and how it fits what the user has chosen."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from psygnal import Signal

from livetrain._control import BadInput
from livetrain._measuring.kinds import Kinds
from livetrain._project.classes import ClassList
from livetrain._project.images.image import ImageSource
from livetrain._project.messages import Messages
from livetrain._project.settings import Settings
from livetrain._project.storage.labels import ImageStore
from livetrain._project.storage.store import ProjectStore
from livetrain._project.training.model import Model
from livetrain.recipes import RecipeConfig


class ModelFile(NamedTuple):
    """A file that has been read, and the classes that the user has painted for its task."""

    model: Model
    painted: set[int]


class CurrentModel:
    """``model`` is that of a run or of a file, with its channels where the images now have them."""

    changed = Signal()
    loaded = Signal(Kinds)  # with a model file that the user has chosen

    def __init__(
        self,
        images: ImageSource,
        store: ProjectStore,
        settings: Settings,
        classes: ClassList,
        messages: Messages,
    ) -> None:
        self.model: Model | None = None
        self._images, self._store, self._settings = images, store, settings
        self._classes, self._messages = classes, messages
        self._own_settings = settings.model_copy()  # as they suit the model
        self._config: RecipeConfig | None = None  # the model's, as it came

    @property
    def has_other_settings(self) -> bool:
        """Whether the user has since chosen another kind of network than the model is."""
        if not (model := self.model):
            return False
        now, own = self._settings, self._own_settings
        return now.of_network != own.of_network or not (model.file or now.sees_same(own))

    @property
    def has_other_labels(self) -> bool:
        """Whether what the user now paints means something else than to the model."""
        return self.model is not None and self._settings.of_labels != self._own_settings.of_labels

    def take(self, model: Model | None, *, takes_settings: bool) -> None:
        self.model, self._config = model, model.config if model else None
        own = self._settings if takes_settings else self._settings.model_copy()
        if model:
            own.take_config(model.config, keeps_strokes=bool(model.file))
        if model and takes_settings:
            own.model_files = []
            self._note_other_channels(model.config)
            is_in_use = any(x.store.has_labels(model.config.kind) for x in self._images.images)
            self._classes.take(model.classes, model.mask_values, is_in_use=is_in_use)
            if model.kinds:
                self.loaded.emit(model.kinds)
        files = own.model_files or own.channel_files
        self._own_settings = own.model_copy(update={"channel_files": files})
        self.follow_channels()
        self.changed.emit()

    def follow_channels(self) -> None:
        if not (model := self.model) or not self._config or model.makes_images:
            return
        config = self._settings.as_used(self._config, is_of_file=bool(model.file))
        if model.file:
            self._own_settings.channel_files = self._settings.channel_files
        if config != model.config:
            self.model = replace(model, config=config)
            self.changed.emit()

    def reader(self, file: Path, *, takes_settings: bool) -> Callable[[], ModelFile]:
        """Return what reads a model file. That blocks."""
        stores = [image.store for image in self._images.images if takes_settings]

        def read() -> ModelFile:
            with suppress(BadInput):
                self._store.claim()
            model = Model.open(file, self._settings.pretrained, self._store.models)
            return ModelFile(model, _painted_in(stores if model.classes else (), model.config.kind))

        return read

    def if_classes_fit(self, found: ModelFile, use: Callable[[], None]) -> None:
        """Ask first, if the model has other names for the classes that the user has painted."""
        model, painted = found
        theirs = model.classes, model.mask_values, model.config.kind
        if painted and (renamed := self._classes.renamed_in(*theirs, painted)):
            pairs = ", and ".join(f"{x} where you have {own}" for own, x in renamed.items())
            text = f"The model has {pairs}. Do these mean the same? Your names stay."
            self._messages.confirm(text, "Yes, load it", use, "No")
        else:
            use()

    def _note_other_channels(self, config: RecipeConfig) -> None:
        names, ticked = config.channel_names, self._settings
        if names and ticked.seen_names:
            is_same = names == ticked.seen_names
        else:
            is_same = config.channels == ticked.seen_channels
        if config.channels and not is_same:
            own = ", ".join(names or (f"channel {int(x) + 1}" for x in config.channels))
            self._messages.note(f"The model has learnt from {own}. It sees what you have ticked.")


def _painted_in(stores: Sequence[ImageStore], kind: str) -> set[int]:
    painted = set[int]()
    for store in stores:
        with suppress(BadInput):  # it is reported when the image is opened
            painted |= store.values(kind)
    return painted
