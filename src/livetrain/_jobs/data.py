"""From files to examples, as a recipe reads them."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

import livetrain as lt
from livetrain._control import BadInput, Remedy, Setting
from livetrain._datasets.datasets import (
    LabelledImage,
    background_of,
    classes_of,
    open_pair,
    open_with_target,
    with_same_values,
)
from livetrain._datasets.examples import Example, check_target, examples_in, unlabelled_examples
from livetrain._datasets.folders import name_in
from livetrain._datasets.label_values.ambiguity import check_one_reading
from livetrain._datasets.label_values.classes import palette_of
from livetrain._datasets.label_values.objects_or_classes import MANY_CLASSES
from livetrain._datasets.label_values.slices import numbered_by_slice
from livetrain._datasets.label_values.strokes import check_no_strokes
from livetrain._datasets.labels import Ignore
from livetrain._datasets.notes import notes_on, notes_on_ignoring, notes_on_pairs
from livetrain._datasets.pairing import list_images, pair
from livetrain._io.channels import find_channels, with_chosen_channels, with_named_channels
from livetrain._io.classes import LabelClass
from livetrain._io.fingerprint import digest_of
from livetrain._io.sequences import grouped
from livetrain._io.stack import Stack, as_volume
from livetrain._jobs.strokes import check_object_strokes, combined, with_strokes
from livetrain._migrations.recipe_runs import pair_as_version_1, with_guessed_backgrounds
from livetrain.recipes import RecipeConfig

_INHERITED = ("ndim", "channels", "background", "palette", "network")  # by fine-tuning
MIN_SLICES = 4  # fewer are no volume
_MIN_FOR_VALIDATION = 8
_MAX_HELD_OUT = 16


@dataclass(frozen=True)
class TrainingData:
    """Examples by the name of their file; the settings, with what the files add; and notes.

    ``classes`` are those that the label files name, and any that the model had before.
    """

    by_file: dict[str, list[Example]]
    config: RecipeConfig
    notes: Sequence[str] = ()
    classes: Sequence[LabelClass] = ()

    @property
    def training(self) -> list[Example]:
        held_out = self.config.validation
        return [e for name, found in self.by_file.items() if name not in held_out for e in found]

    @property
    def validation_digest(self) -> str:
        """It changes with the labels that epochs are rated by. Blocks."""
        labels = (x.target.read(x.box) if x.target else x.read_labels() for x in self.validation)
        checksums = [zlib.crc32(each.astype("<f8").tobytes()) for each in labels]
        return f"{zlib.crc32(repr(checksums).encode()):08x}"

    @property
    def validation(self) -> list[Example]:
        return [e for name in self.config.validation for e in self.by_file.get(name, ())]


def read_data(config: RecipeConfig, run: Path | None = None) -> TrainingData:
    """Open the files of a new run and hold some out, or those of a saved ``run``. Blocks."""
    folder, as_objects = run or Path(), config.recipe.labels == "objects"
    known = RecipeConfig.classes_of(lt.load_run(run)) if run else ()
    earlier = None
    if config.start_from and not run:
        source = Path(config.start_from).expanduser()
        earlier, _, known, _ = RecipeConfig.open_model(source, config.network)
        inherited = {key: getattr(config, key) or getattr(earlier, key) for key in _INHERITED}
        _check_same_reading(earlier, config)
        names = None if config.channels else earlier.channel_names
        config = replace(config, **inherited, channel_names=names)
    images, labels = folder / config.images, folder / config.labels if config.labels else None
    _check_strokes(config)
    opened = partial(open_pairs, images, axes=config.axes, classes=known, is_resumed=bool(run))
    painted, strokes = list[LabelledImage](), [Path(config.strokes)] if config.strokes else []
    if strokes:
        plain = replace(config, sparse=True, ignore=None, background_value=None, background=None)
        painted, _ = opened(strokes[0], plain, as_objects=False, exclude=[folder / config.labels])
    found, notes = opened(
        labels,
        config,
        as_objects=as_objects,
        earlier=earlier,
        exclude=strokes,
        painted={each.path for each in painted},
    )
    if strokes:
        found, note = with_strokes(found, painted, as_objects=as_objects)
        notes += [*notes_on(each.labels.stack for each in painted), note]
    config = _with_reading_of(earlier, config)
    data = as_training_data(found, config, run)
    return replace(data, notes=[*notes, *data.notes], classes=classes_of(found, known))


def as_training_data(
    found: Sequence[LabelledImage], config: RecipeConfig, run: Path | None = None
) -> TrainingData:
    """Cut opened files into examples, and check that they fit together. Blocks."""
    root, as_objects = (run or Path()) / config.images, config.recipe.labels == "objects"
    names = {each: name_in(root, each.path) for each in found}
    if config.sparse and config.kind == "instance":
        check_object_strokes(found)
    ndim, remarks = _dimensions(found, config, as_objects)
    config = config if run else _with_channel_names(config, [each.image for each in found])
    by_file = defaultdict[str, list[Example]](list)
    taken = partial(
        as_trained, config=replace(config, ndim=ndim), has_learnt=bool(config.start_from)
    )
    for each in found:
        image, labels = taken(each.image), each.labels
        if config.strokes:
            labels = combined(each, ndim, as_objects=as_objects)
        if ndim == 3:
            labels = replace(labels, stack=as_volume(labels.stack))
        target = each.target and taken(each.target)
        if target:
            check_target(image, target)
        if config.recipe.labels == "images":
            by_file[names[each]] += unlabelled_examples(image, ndim, target)
        else:
            by_file[names[each]] += examples_in(image, labels, ndim, sparse=config.learner.sparse)
    if not (config.sparse or any(by_file.values())):
        raise BadInput(
            'There is nothing to train on: all pixels have the ignored label, NaN or "no data". '
            "Check the images and the labels.",
            Remedy("If no label is to be ignored, {}.", Setting.IGNORE, "none"),
        )
    values = {e: {v for x in by_file[names[e]] for v in x.values if v} for e in found}
    own = {e: {*e.labels.counted_values} - {0} for e in found} if config.strokes else values
    if not any(values.values()):
        check_not_all_ignored(found, config.ignore)
    remarks += _check_objects(own) if as_objects else _check_classes(values, config.sparse)
    remarks += notes_on_ignoring(found)
    first = found[0].image
    colours = () if as_objects or run else ((e.labels, {0, *x}) for e, x in values.items())
    settled = replace(
        config,
        ndim=ndim,
        likely_axes=config.likely_axes or first.axes,
        overruled_axes=first.said if config.axes else None,
        background=config.background or background_of(found),
        palette=palette_of(colours, config.palette or ()),
    )
    painted = {names[each] for each in found if each.strokes}  # corrections are there to be learnt
    held_out = config.validation if run else _held_out(by_file, painted, as_objects)
    remarks += [f"{x} has got strokes, so it is trained on." for x in held_out if x in painted]
    remarks += [f"{x} was held out, but is missing now." for x in held_out if x not in by_file]
    held_out = [name for name in held_out if name not in painted]
    return TrainingData(dict(by_file), replace(settled, validation=held_out), remarks)


def open_pairs(
    images: Path,
    labels: Path | None,
    config: RecipeConfig,
    axes: str | None,
    as_objects: bool,
    classes: Sequence[LabelClass],
    *,
    earlier: RecipeConfig | None = None,
    is_resumed: bool = False,
    exclude: Sequence[Path] = (),
    painted: Collection[Path] = (),
) -> tuple[list[LabelledImage], list[str]]:
    """Pair and open files; return them, and what the user should be told.

    Where ``config`` names no background or ignored value, that of an ``earlier`` model holds.
    A run that ``is_resumed`` reads its files as it did, whatever doubts there are now.
    """
    if config.recipe.labels == "images":
        return _open_with_targets(images, labels, config, axes, is_resumed)
    if labels is None:
        raise BadInput(
            f"The task {config.kind} needs labels. Give a label file or a folder of them after "
            "the images.",
            Remedy("To learn from noisy images alone, {}.", Setting.TASK, "denoise"),
        )
    is_first = is_resumed and config.version == 1
    if is_first:
        pairs = pair_as_version_1(images, labels)
    else:
        pairs = pair(images, labels, stack=config.stack, exclude=exclude, painted=painted)
    matched = (pairs if is_resumed else pairs.checked()).matched
    found = [each for files in matched for each in open_pair(*files, config.hints(axes))]
    # The pieces that the dock saves have a range, and labels just as they were painted.
    as_stored = is_first or all(each.image.known_range for each in found)
    said, config = config.background_value, _with_reading_of(earlier, config)
    found = with_same_values(
        found,
        config.background or background_of(found),
        as_objects=as_objects,
        background_value=config.background_value,
        ignore=config.ignore,
        palette=config.palette,
        classes=classes,
        as_stored=as_stored,
    )
    has_guessed = is_resumed and config.version == 2 and config.background_value is None
    if has_guessed and as_objects and not as_stored:
        found = with_guessed_backgrounds(found)
    if not (is_resumed or as_stored):
        # A swap that is only inherited must still fit the look of these files.
        background = said if config.background_value else config.background_value
        check_labels(found, replace(config, background_value=background), as_objects)
    return found, notes_on_pairs(found, pairs)


def check_not_all_ignored(found: Sequence[LabelledImage], ignore: Ignore) -> None:
    """In binary masks, 255 may be the objects."""
    if isinstance(ignore, int) and not any(any(x.labels.counted_values) for x in found):
        raise BadInput(
            f"There is nothing to train on or to score: all labels are 0 or {ignore}, which is "
            "ignored.",
            Remedy("If that is a label, {}.", Setting.IGNORE, "none"),
        )


def check_labels(found: Sequence[LabelledImage], config: RecipeConfig, as_objects: bool) -> None:
    """Refuse labels that can be read in two ways."""
    check_one_reading(
        [each.labels for each in found],
        as_objects=as_objects,
        sparse=config.sparse and not as_objects,
        background=config.background_value,
        ignore=config.ignore,
    )
    if not (config.sparse or isinstance(config.ignore, int)) and config.background_value is None:
        check_no_strokes([(each.image, each.labels) for each in found])


def _check_strokes(config: RecipeConfig) -> None:
    if config.strokes and (config.sparse or config.recipe.labels == "images"):
        raise BadInput(
            "Strokes can be added to masks, but this run has no masks. Denoising takes no strokes.",
            Remedy("For strokes alone, use them as the labels, and {}.", Setting.SPARSE),
        )


def _check_same_reading(earlier: RecipeConfig, config: RecipeConfig) -> None:
    """Taken for masks, strokes would teach that all which is not painted is background."""
    is_same = earlier.labels == config.labels and Path(config.labels).is_absolute()
    if is_same and earlier.sparse and not config.sparse and config.recipe.labels != "images":
        raise BadInput(
            f"The earlier model has learnt from {config.labels} as strokes, but now they would be "
            "full masks. If you have made masks since, put them in another folder.",
            Remedy("To go on with strokes, {}.", Setting.SPARSE),
        )


def _with_reading_of(earlier: RecipeConfig | None, config: RecipeConfig) -> RecipeConfig:
    unset = [key for key in ("background_value", "ignore") if getattr(config, key) is None]
    return replace(config, **{key: getattr(earlier or config, key) for key in unset})


def _open_with_targets(
    images: Path, targets: Path | None, config: RecipeConfig, axes: str | None, is_resumed: bool
) -> tuple[list[LabelledImage], list[str]]:
    files: Sequence[tuple[Path, Path | None]]
    if targets:
        pairs = pair(images, targets, stack=config.stack, has_targets=True)
        files, notes = (pairs if is_resumed else pairs.checked()).matched, pairs.notes
    else:
        listing = list_images(images)
        paths = grouped(listing.files) if config.stack else listing.files
        files, notes = [(path, None) for path in paths], listing.notes()
    hints = config.hints(axes)
    found = [each for path, target in files for each in open_with_target(path, target, hints)]
    return found, [*notes_on_pairs(found), *notes]


def as_trained(image: Stack, config: RecipeConfig, *, has_learnt: bool) -> Stack:
    """Return an image with the run's channels, and as a volume if the run takes those.

    A model that ``has_learnt`` on one channel of other images takes an image that has only one.
    """
    has_no_others = image.known_range or (has_learnt and _has_only_one(image, config))
    if config.channels and not has_no_others:  # the dock's pieces have a range
        if config.channel_names and image.channel_names:
            image = with_named_channels(image, config.channel_names)
            # Also in the file's own order they are a choice, which the model must not reorder.
            image = image if image.picked else image.with_channels(tuple(range(image.channels)))
        else:
            image = with_chosen_channels(image, config.channels)
    return as_volume(image) if config.ndim == 3 else image


def _has_only_one(image: Stack, config: RecipeConfig) -> bool:
    """Not if the channel is asked for by its name: that must be found."""
    return image.channels == 1 and [type(each) for each in config.channels or ()] == [int]


def _with_channel_names(config: RecipeConfig, images: Sequence[Stack]) -> RecipeConfig:
    """Note both the numbers and the names of the chosen channels, so that either finds them."""
    images = [x for x in images if not (config.start_from and _has_only_one(x, config))]
    named = [image for image in images if image.channel_names]
    if not (config.channels and images):
        return config
    if config.channel_names:  # of an earlier model, whose files may have had another order
        numbers = (
            find_channels(config.channel_names, x.channel_names) for x in named if x.channels > 1
        )
        found = next((x for x in numbers if None not in x), config.channels)
        return replace(config, channels=[x for x in found if x is not None])
    first = with_chosen_channels((named or images)[0], config.channels)
    if any(isinstance(each, str) for each in config.channels):
        for image in images:  # a name must be in each file
            with_chosen_channels(image, config.channels)
    names = first.picked_names
    is_in_all = all(None not in find_channels(names, image.channel_names) for image in named)
    return replace(
        config,
        channels=list(first.picked or ()),
        channel_names=list(names) if names and all(names) and is_in_all else None,
    )


def _held_out(by_file: dict[str, list[Example]], painted: set[str], as_objects: bool) -> list[str]:
    """Hold out about a seventh of the files, but never a class's last one, nor one with a copy."""
    values = {
        name: {min(v, 1) if as_objects else v for example in found for v in example.values}
        for name, found in by_file.items()
        if found and name not in painted
    }
    names, held_out = list(values), list[str]()
    wanted = min(round(len(names) / 7), _MAX_HELD_OUT) * (len(names) >= _MIN_FOR_VALIDATION)
    digests = {name: digest_of(x[0].image) or name for name, x in by_file.items() if x and wanted}
    copies = Counter(digests.values())
    for name in (names[index] for index in np.random.default_rng(0).permutation(len(names))):
        if len(held_out) == wanted:
            break
        others = (values[other] for other in names if other != name and other not in held_out)
        if copies[digests[name]] == 1 and values[name] <= set().union(*others):
            held_out.append(name)
    return sorted(held_out)


def _dimensions(
    found: Sequence[LabelledImage], config: RecipeConfig, as_objects: bool
) -> tuple[int, list[str]]:
    depths = [each.image.size("Z") for each in found]
    if config.ndim or max(depths) == 1:
        return config.ndim or 2, []
    if not config.recipe.takes_volumes:
        return 2, ["This network is 2D, so stacks are taken slice by slice."]
    if min(depths) < MIN_SLICES:
        return 2, ["Not all images are volumes, so stacks are taken slice by slice."]
    if as_objects and numbered_by_slice([each.labels for each in found]):
        return 2, ["Each slice numbers its objects anew, so stacks are taken slice by slice."]
    return 3, []


def _check_objects(values: dict[LabelledImage, set[int]]) -> list[str]:
    masks = {each: own for each, own in values.items() if each.labels.kind != "rois"}
    shared = [x for x, own in masks.items() if x.labels.kind == "colours" or len(own) == 1]
    return [
        f"{len(shared)} of the masks, such as {first.labels_path.name}, are binary or in colours. "
        "They are split into connected components, so objects that touch and share a value count "
        "as one."
        for first in shared[:1]
    ]


def _check_classes(values: dict[LabelledImage, set[int]], sparse: bool) -> list[str]:
    if len(classes := set().union(*values.values())) > MANY_CLASSES and not sparse:
        return [f"The labels have {len(classes)} classes. If they are objects, choose that task."]
    return []
