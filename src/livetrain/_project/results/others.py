"""A project's other models. Each is a project of its own, on the same images."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from livetrain._control import BadInput
from livetrain._jobs import MeasureSettings, Progress, TrainedModel
from livetrain._measuring.measuring import measuring
from livetrain._measuring.relabelling import KeptLabels, foreground_of
from livetrain._project.classes import ClassList
from livetrain._project.images.image import ImageSource, OpenImage
from livetrain._project.images.matching import name_finder
from livetrain._project.results.basis import Basis
from livetrain._project.settings import ReadOptions, Settings
from livetrain._project.storage.labels import ImageStore
from livetrain._project.storage.record import (
    FIRST_MODEL,
    OTHER_MODELS,
    PROJECT_FILE,
    ImageRecord,
    ProjectRecord,
)
from livetrain._project.storage.store import ProjectStore
from livetrain._project.training.model import Model


def place_of_model(project: Path, name: str) -> Path:
    """``project`` is the folder of any of them."""
    first = project.parent.parent if project.parent.name == OTHER_MODELS else project
    return first if name == FIRST_MODEL else first / OTHER_MODELS / name


def name_of_model(project: Path) -> str:
    return project.name if project.parent.name == OTHER_MODELS else FIRST_MODEL


def models_in(project: Path) -> list[str]:
    """Blocks."""
    records = place_of_model(project, FIRST_MODEL).glob(f"{OTHER_MODELS}/*/{PROJECT_FILE}")
    return [FIRST_MODEL, *sorted(file.parent.name for file in records)]


class OtherModel:
    """It is read when it is first used, after a ``wait`` for its run to end. It blocks.

    ``images`` are those of the model that the user works on.
    """

    def __init__(self, path: Path, images: ImageSource, wait: Callable[[], object]) -> None:
        self.name, self._path, self._images, self._wait = name_of_model(path), path, images, wait

    @contextmanager
    def labels_of(
        self, image: OpenImage, options: ReadOptions, progress: Progress
    ) -> Iterator[Any]:
        """Yield its objects, or a mask of its classes, with the strokes and corrections."""
        model, basis, store, classes, settings = self._opened
        is_of_file, files = bool(model.file), options.channel_files
        model = replace(
            model, config=settings.as_used(model.config, is_of_file=is_of_file, files=files)
        )
        if model.config.sparse and not (basis.measuring.as_objects or basis.measuring.backgrounds):
            raise BadInput(
                f"The model {self.name} has no class named Background, so it would cover all of "
                "the image. Go to it under Model, and give that name to what does not count."
            )
        own = self._labels_on(image.record, store)
        if image.with_label_file:
            drawn = image.with_label_file(own, classes, basis.options)
        else:
            drawn = own.read(basis.options, image.stack.extent)
        with ExitStack() as arrays:
            labels = arrays.enter_context(
                model.predicting(image.stack, progress, basis.standing(drawn))
            )
            if not (how := basis.measuring).as_objects:
                yield foreground_of(labels, how.backgrounds)
            elif how.limits_size or how.drop_edge:
                kept = measuring(image.stack, labels, how, progress, with_shapes=False)
                yield KeptLabels(arrays.enter_context(kept))
            else:
                yield labels

    @property
    def trained(self) -> tuple[TrainedModel, MeasureSettings]:
        model, basis, *_ = self._opened
        return model, basis.measuring

    def check_finds_volumes(self) -> None:
        model, basis, *_ = self._opened
        if basis.measuring.as_objects and model.config.ndim == 2:
            raise BadInput(
                f"The model {self.name} is 2D, so each of its objects would be counted once on "
                'each slice. Train it in 3D, or set it to "Not used" under Explore.'
            )

    def _labels_on(self, now: ImageRecord, store: ProjectStore) -> ImageStore:
        alike = {x: then for x, then in store.records.items() if then.shape == now.shape}
        for each, then in alike.items():
            if (then.digest or then.name) == (now.digest or now.name):
                return each
        name_now = name_finder({each.name for each in self._images.images})
        named = (x for x in alike.values() if name_now(x.name) == now.name)
        if any(then.series == now.series and now.digest not in then.refused for then in named):
            raise BadInput(
                f"It has other pixels than when you labelled it for the model {self.name}. Go to "
                "that under Model, and say whether its labels fit."
            )
        return ImageStore(store, now.id)

    @cached_property
    def _opened(self) -> tuple[TrainedModel, Basis, ProjectStore, ClassList, Settings]:
        self._wait()
        record, settings = ProjectRecord.read(self._path), Settings()
        if record.settings:
            settings.take_saved(record.settings)
        source = record.model or record.run
        model = (
            TrainedModel.open(self._path / source, network=settings.pretrained) if source else None
        )
        if not model or model.makes_images:
            raise BadInput(
                f"The model {self.name} finds nothing yet. Go to it under Model and train it, or "
                'set it to "Not used" under Explore.'
            )
        settings.kind = model.config.kind  # the user may have tried another task there since
        (classes := ClassList(settings)).reset(record.classes, record.mask_values)
        values = () if model.config.sparse else model.config.recipe.class_values(model.model)
        basis = Basis.of(
            settings, classes, Model(model.config, classes=model.classes, mask_values=values)
        )
        return model, basis, ProjectStore(self._path).load(), classes, settings
