"""Using a trained model: predicting, scoring, saving and exporting."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from livetrain._control import BadInput
from livetrain._datasets.datasets import LabelledImage, open_file
from livetrain._datasets.folders import name_in
from livetrain._datasets.labels import Ignore, LabelImage
from livetrain._datasets.notes import notes_on, with_note_if_unusual, with_note_on_no_data
from livetrain._datasets.pairing import would_pair
from livetrain._drawing.drawn import Drawn
from livetrain._drawing.large import large_result
from livetrain._io.axes import AxisHints
from livetrain._io.batches import Batch, Progress
from livetrain._io.classes import LabelClass, Prediction
from livetrain._io.outputs import blaming_the_output, check_replaceable
from livetrain._io.regions import shape_of, whole
from livetrain._io.sequences import (
    as_one_file,
    counts_channels,
    grouped,
    is_sequence,
    named_axis,
)
from livetrain._io.stack import Stack
from livetrain._io.writing import write_tiff
from livetrain._jobs.data import MIN_SLICES, as_trained, check_not_all_ignored, open_pairs
from livetrain._jobs.places import (
    Inputs,
    ResultPlaces,
    check_outside_data,
    check_outside_run,
    data_of,
    real,
)
from livetrain._measuring.kinds import Kinds
from livetrain.recipes import Network, PredictSettings, RecipeConfig, Scores, choose_device

if TYPE_CHECKING:
    from livetrain import Run

MODEL_SUFFIX = ".livetrain"
_BY_SLICE = "The network is 2D, so an object in a stack is scored and counted on each slice."


@dataclass(frozen=True)
class TrainedModel:
    """A model in eval mode, with the settings of its run. All methods block.

    Attributes
    ----------
    folder, file : Path, optional
        The run folder or the model file that it is from.
    classes : tuple of LabelClass
        Names and colours for the values that it predicts, if it has any.
    is_chosen : bool
        Whether the user has chosen its channels for these images, and not for those of training.
    """

    config: RecipeConfig
    model: Any
    folder: Path | None = None
    classes: tuple[LabelClass, ...] = ()
    file: Path | None = None
    is_chosen: bool = False
    kinds: Kinds | None = None

    @classmethod
    def load(cls, run: "Run", device: str | None = "cpu") -> Self:
        config, model, classes, _ = RecipeConfig.open_model(run)
        return cls(config, model.to(choose_device(device)), run.path, classes)

    @classmethod
    def open(
        cls, path: Path | str, device: str | None = "cpu", network: Network | None = None
    ) -> Self:
        """Read a run folder or a model file."""
        path = Path(path).expanduser()
        if path.suffix == MODEL_SUFFIX and not os.path.exists(path):  # noqa: PTH110
            raise BadInput(f"There is no model file at {path}. Check the path.")
        config, model, classes, kinds = RecipeConfig.open_model(path, network)
        folder, file = (path, None) if path.is_dir() else (None, path)
        return cls(config, model.to(choose_device(device)), folder, classes, file, kinds=kinds)

    @property
    def makes_images(self) -> bool:
        return self.config.recipe.output == "images"

    @property
    def results_name(self) -> str:
        return "images" if self.makes_images else "label images"

    def save(self, path: Path | str, *, overwrite: bool = False) -> None:
        """Write a model file. ``overwrite`` is for one that the user has picked in a dialog."""
        path = Path(path).expanduser()
        self._make_folder(path.parent, path, may_lie_beside=True)
        self.config.save_model(
            self.model, self.classes, path, overwrite=overwrite, kinds=self.kinds
        )

    def predict(self, image: Stack, settings: PredictSettings) -> Any:
        """Return the result for an image or a region, in memory, with any channels first."""
        box, image = settings.region or whole(image.extent), self._as_trained(image)
        region = whole((1,) * (len(image.extent) - len(box))) + box  # a lone plane may have got a Z
        settings = replace(settings, region=region)
        with self.config.recipe.predict(self.model, image, settings) as found:
            channels = found.shape[: len(found.shape) - len(region)]
            return found[whole(found.shape)].reshape(*channels, *shape_of(box))

    def why_unusual(self, image: Stack) -> str:
        """Say how an image is far from what the model has seen, in words that follow its name."""
        return self.config.recipe.why_unusual(self.model, self._as_trained(image))

    def with_channels(self, channels: list[int | str] | None) -> Self:
        """Return the model as it is used on these channels of each image, if any are given."""
        config = replace(self.config, channels=channels, channel_names=None)
        return replace(self, config=config, is_chosen=True) if channels else self

    @contextmanager
    def predicting(
        self, image: Stack, progress: Progress, drawn: Drawn | None = None
    ) -> Iterator[Any]:
        """Give the labels of an image of any size inside a block, as an array that is sliced.

        What the user has ``drawn`` on the image stands in them.
        """
        settings, recipe = PredictSettings(progress=progress), self.config.recipe
        with (
            recipe.predict(self.model, self._as_trained(image), settings) as predicted,
            large_result(drawn or Drawn(), predicted, lambda: progress(1)) as labels,
        ):
            yield labels

    def predict_to_file(
        self,
        images: Sequence[Stack],
        out: Path,
        progress: Progress,
        *,
        overwrite: bool = True,
        drawn: Drawn | None = None,
    ) -> list[Stack]:
        """Write the results for images of any size, as the series of one TIFF.

        Return the images, with a note on each that is unusual.
        ``overwrite`` is for a file that the user has picked in a dialog, which has asked.
        ``drawn`` is for a lone image.
        """

        def results() -> Iterator[tuple[Stack, Any]]:
            for image, as_taken in zip(images, trained, strict=True):
                with self.predicting(image, progress, drawn) as labels:
                    yield as_taken, labels

        recipe, trained = self.config.recipe, list(map(self._as_trained, images))
        unusual, prediction = [recipe.why_unusual(self.model, x) for x in trained], None
        if recipe.output != "images":
            said = () if self.config.advice else tuple(unusual)
            prediction = Prediction(recipe.output, self.classes, said, self.config.ndim)
        write_tiff(out, results(), series=len(images), overwrite=overwrite, prediction=prediction)
        return list(map(with_note_if_unusual, images, unusual))

    def images_among(
        self, files: Sequence[Path], hints: AxisHints, *, stack: bool = False
    ) -> list[Path]:
        """Return the files, with one path for those that are the slices or channels of one image.

        They are if ``stack`` is set, or if the model takes more than each of them has.
        """
        found = list[Path]()
        for path, members in grouped(files).items():
            is_one = len(members) > 1 and (stack or self._needs_all(path, members, hints))
            found += [path] if is_one else members
        return found

    def predict_files(
        self,
        files: Sequence[Path],
        out: Path,
        progress: Progress,
        hints: AxisHints,
        root: Path,
    ) -> tuple[list[str], list[str]]:
        """Write one TIFF for each file; return the problems with those left out, and notes.

        ``progress`` is told how many files are done, with a fraction for the current one.
        ``out`` mirrors the subfolders of ``root``.
        """
        folders = {file.parent for file in files}
        # A lone file's folder is not being read, so its result may lie beside it.
        read = [*files, *(folders if len(files) > 1 else ())]
        check_outside_data(out, read)
        self._make_folder(out, out)
        places = ResultPlaces(out, names := [_name_of(file, root) for file in files], read)
        batch, noted = Batch(progress), list[Stack]()
        effect = "They are NaN." if self.makes_images else "Their label is 0."
        for file, name in zip(files, names, strict=True):
            with batch.working_on(file):
                places.check_name(name)
                images = open_file(file, hints, self._axis_of(file))
                self._check_place((out / name).parent, out / name)
                check_replaceable(target := places.tiff("", name, images[0]))
                images = self.predict_to_file(images, target, batch.report, overwrite=False)
                images = [with_note_on_no_data(x, effect) for x in images]
                noted += (image for image in images if image.notes)
        return batch.problems, notes_on(noted)

    def open_labelled(
        self,
        images: Path,
        labels: Path,
        axes: str | None,
        ignore: Ignore = None,
        *,
        background: int | None = None,
        stack: bool = False,
    ) -> tuple[list[LabelledImage], list[str]]:
        """Open files to `score` on: their labels mean what the model's predictions mean.

        By default, the background and the ignored label are those of training.
        """
        stack = stack or self.config.stack
        config = replace(self.config, stack=stack, ignore=ignore, background_value=background)
        as_objects = config.recipe.output == "objects"
        found, notes = open_pairs(
            images, labels, config, axes, as_objects, self.classes, earlier=self.config
        )
        if ignored := [x for x in found if x.labels.ignore in x.labels.values]:
            check_not_all_ignored(found, value := ignored[0].labels.ignore)
            notes += [f"The label {value} does not count, as in training."] * (ignore is None)
        return found, notes

    def score(self, found: Sequence[LabelledImage], progress: Progress) -> Scores:
        def labelled() -> Iterator[tuple[Stack, LabelImage | Stack]]:
            for done, each in enumerate(found, 1):
                target = each.target and self._as_trained(each.target)
                yield self._as_trained(each.image), target or each.labels
                progress(done)

        scores = self.config.recipe.score(self.model, labelled())
        plain = (replace(each.image, notes=()) for each in found)
        unusual = notes_on(with_note_if_unusual(x, self.why_unusual(x)) for x in plain)
        has_slices = self.config.ndim == 2 and any(x.image.size("Z") > 1 for x in found)
        by_slice = [_BY_SLICE] * (has_slices and self.config.recipe.output == "objects")
        return scores._replace(notes=[*scores.notes, *by_slice, *unusual])

    def export(self, kind: str, out: Path, name: str) -> str:
        """Write the model as a model file or for other programs; return what to tell the user."""
        if kind == "livetrain":
            self.save(out)
            return f"Wrote {out}. It can be used and fine-tuned like its run."
        if self.file and real(out) == real(self.file):
            raise BadInput(f"The export would overwrite the model {out}. Choose another name.")
        check_replaceable(out)
        data = data_of(self.config, self.folder)
        # Beside the labels, a zip does harm only if it would be taken for an image's ROIs.
        is_harmful = data and would_pair(out, images=data[0])
        self._make_folder(out.parent, out, may_lie_beside=not is_harmful)
        maps = self.config.recipe.export(self.model, kind, out, name)
        text = f"Wrote {out}. Its output has the channels {', '.join(maps)}."
        numbers = [int(channel) + 1 for channel in self.config.channels or ()]
        text += f" Give it the channels {numbers} of an image." * bool(numbers)
        return f"{text} {self.config.recipe.describe_input(self.model)}".strip()

    def _make_folder(self, folder: Path, out: Path, *, may_lie_beside: bool = False) -> None:
        """Make the folder for ``out``, unless writing that would spoil the run or its data."""
        self._check_place(folder, out, may_lie_beside=may_lie_beside)
        with blaming_the_output(out):
            folder.mkdir(parents=True, exist_ok=True)

    def _check_place(self, folder: Path, out: Path, *, may_lie_beside: bool = False) -> None:
        if self.folder:
            check_outside_run(out, self.folder)
        Inputs(data_of(self.config, self.folder)).check_folder(
            folder, may_lie_beside=may_lie_beside
        )

    def _needs_all(self, path: Path, members: Sequence[Path], hints: AxisHints) -> bool:
        """Whether a sequence's files lack the axis that they would be joined along."""
        axis = self._axis_of(path)
        takes_volumes = self.config.ndim == 3 and len(members) >= MIN_SLICES
        if self.config.stack or axis == "C" or (axis == "Z" and takes_volumes):
            with suppress(Exception):  # it fails again by itself, and is reported then
                first = open_file(members[0], hints)[0]
                return first.size(axis) == 1 and axis in (self.config.likely_axes or "")
        return False

    def _axis_of(self, path: Path) -> str:
        """Return the axis along which the files of a sequence are joined."""
        has_channels = (self.config.likely_axes or "").startswith("C")
        is_channels = has_channels and is_sequence(path) and counts_channels(path)
        return "C" if is_channels else named_axis(path) or "Z"

    def _as_trained(self, image: Stack) -> Stack:
        config, own = self.config, self.config.recipe.channel_names(self.model)
        if not self.is_chosen and own and sorted(own) == sorted(config.channel_names or ()):
            config = replace(config, channel_names=list(own))
        return as_trained(image, config, has_learnt=not self.is_chosen)


def _name_of(file: Path, root: Path) -> str:
    """Return the name that a file's result goes by. A Zarr may be given as "."."""
    return name_in(root, as_one_file(file, root)) or real(file).name
