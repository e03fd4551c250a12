"""Folders of images and labels, opened as pairs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from livetrain._control import BadInput, Message
from livetrain._datasets.examples import everywhere
from livetrain._datasets.label_values.backgrounds import with_background
from livetrain._datasets.label_values.classes import with_same_classes, with_same_colours
from livetrain._datasets.label_values.photographs import check_order
from livetrain._datasets.label_values.soft_edges import without_soft_edges
from livetrain._datasets.labels import Ignore, LabelImage, as_labels, from_outlines, plain_shape
from livetrain._datasets.matching import is_for_a_slice
from livetrain._datasets.pairing import Pairs
from livetrain._io.axes import IF_OTHER_AXES, IF_WRONG_AXES, AxisHints
from livetrain._io.channel_files import parts_in
from livetrain._io.channels import name_key, with_named_channels
from livetrain._io.classes import LabelClass
from livetrain._io.formats.arranging import aligned
from livetrain._io.formats.raw import RawImage
from livetrain._io.lazy import indexed
from livetrain._io.opening import as_image, contents, is_outlines, open_images
from livetrain._io.sequences import counts_channels, files_of, is_sequence, joined, named_axis
from livetrain._io.stack import Stack
from livetrain._io.writing import prediction_in

Background = Literal["black", "white"] | None


@dataclass(frozen=True, eq=False)
class LabelledImage:
    """One image of a file, and its labels. ``labels_path`` may be that of a ``target`` image.

    Any ``strokes`` lie on top of the labels, and ignore the pixels that are not painted.
    """

    path: Path
    image: Stack
    labels_path: Path
    labels: LabelImage
    target: Stack | None = None
    strokes: LabelImage | None = None


def open_pair(path: Path, labels_path: Path, hints: AxisHints) -> list[LabelledImage]:
    """Open an image file and its labels, series by series. Either may be a sequence of files."""
    if is_outlines(labels_path):
        images = open_file(path, hints)
        _check_series(path, len(images), labels_path, 1)
        return [LabelledImage(path, images[0], labels_path, from_outlines(labels_path, images[0]))]
    if is_for_a_slice(files_of(labels_path)[0]):
        volume = open_file(path, AxisHints(hints.given, likely="ZYX"))[0]
        return [_with_slice(path, volume, file) for file in files_of(labels_path)]
    try:
        return _open_series(path, labels_path, hints)
    except BadInput:
        check_order(files_of(path)[0], files_of(labels_path)[0])
        raise


def open_with_target(path: Path, target_path: Path | None, hints: AxisHints) -> list[LabelledImage]:
    """Open an image file that needs no labels, with the file of what it should become, if any."""
    images = open_file(path, hints)
    if not target_path:
        return [LabelledImage(path, image, path, everywhere(image)) for image in images]
    targets = open_file(target_path, replace(hints, likely=images[0].axes))
    _check_series(path, len(images), target_path, len(targets))
    return [
        LabelledImage(path, x, target_path, everywhere(x), _in_order_of(x, target))
        for x, target in zip(images, targets, strict=True)
    ]


def _in_order_of(image: Stack, target: Stack) -> Stack:
    """Give a target's channels the image's order, if they have the same names."""
    names, own = (sorted(map(name_key, each.channel_names)) for each in (image, target))
    return with_named_channels(target, image.channel_names) if names == own else target


def _with_slice(path: Path, volume: Stack, labels_path: Path) -> LabelledImage:
    image, (name, mask) = _slice_for(labels_path, volume), next(iter(contents(labels_path).items()))
    return LabelledImage(path, image, labels_path, as_labels(name, mask, image))


def _slice_for(labels: Path, volume: Stack) -> Stack:
    """Return the slice that a label file is for."""
    if (z := int(labels.stem.rpartition("_")[2])) >= volume.size("Z"):
        raise BadInput(
            f"By its name, {labels} is for slice {z} of {volume.name}, which has "
            f"{volume.size('Z')}. Rename it.",
            IF_WRONG_AXES,
        )
    return Stack(
        f"{volume.name}, slice {z}",
        indexed(volume.pixels, tuple(z if axis == "Z" else slice(None) for axis in volume.axes)),
        volume.axes.replace("Z", ""),
        {axis: step for axis, step in volume.spacing.items() if axis != "Z"},
        volume.unit,
        notes=("is taken alone, as its labels are. Slices with no labels are left out.",),
        channel_names=volume.channel_names,
    )


def _open_series(path: Path, labels_path: Path, hints: AxisHints) -> list[LabelledImage]:
    masks = contents_of(labels_path, "Z")
    shape = plain_shape(next(iter(masks.values())))
    series = contents_of(path, _axis_of(path, labels_path, shape) if is_sequence(path) else "Z")
    _check_series(path, len(series), labels_path, len(masks))
    found, prediction = list[LabelledImage](), prediction_in(files_of(labels_path)[0])
    for (name, stored), (mask_name, mask) in zip(series.items(), masks.items(), strict=True):
        mask = aligned(mask, stored)
        image = as_image(name, stored, replace(hints, labels_shape=plain_shape(mask)))
        if prediction and not (hints.given or is_sequence(labels_path)):
            image = _as_predicted(image, stored, mask)
        labels = as_labels(mask_name, mask, image)
        if prediction:
            own = prediction._replace(unusual=prediction.unusual[len(found) : len(found) + 1])
            labels = replace(labels, prediction=own, classes=prediction.classes)
        found.append(LabelledImage(path, image, labels_path, labels))
    return found


def _as_predicted(image: Stack, stored: RawImage, labels: RawImage) -> Stack:
    """Take slices for frames, or frames for slices, if the user has said so for the prediction."""
    own, said = image.order[:-2], labels.axes[:-2]
    if {own, said} != {"T", "Z"}:
        return image
    axes = image.axes.replace(own, said)
    spacing = {axis: step for axis, step in stored.spacing.items() if axis in axes}
    notes = [x for x in image.notes if IF_OTHER_AXES not in Message(x).parts]
    notes.append(Message(f"is read as {axes}, as it was for the prediction.", IF_OTHER_AXES))
    return replace(image, axes=axes, spacing=spacing, notes=tuple(notes))


def open_readable(
    pairs: Pairs, hints: AxisHints, **options: Any
) -> tuple[list[LabelledImage], dict[Path, Exception]]:
    """Open pairs as one set. Return the error of each image that fails, so that a batch goes on.

    ``options`` are those of `with_same_values`.
    """

    def agreed(*files: list[LabelledImage]) -> list[LabelledImage]:
        found = [each for series in files for each in series]
        found = with_same_values(found, background_of(found), **options)
        for each in found:
            each.labels.values  # noqa: B018  Reads all of it, and so finds damage.
        return found

    opened, errors = dict[Path, list[LabelledImage]](), dict[Path, Exception]()
    for path, labels_path in pairs.matched:
        try:
            opened[path] = open_pair(path, labels_path, hints)
        except Exception as error:
            errors[path] = error.with_traceback(None)
    with suppress(Exception):
        return agreed(*opened.values()), errors
    for path, found in list(opened.items()):  # to find which ones spoil the set
        try:
            agreed(found)
        except Exception as error:
            errors[path] = error.with_traceback(None)
            del opened[path]
    return agreed(*opened.values()), errors


def open_file(path: Path, hints: AxisHints, axis: str = "Z") -> list[Stack]:
    """Return the images of a file, or that of a sequence, whose files count along ``axis``."""
    if not is_sequence(path):
        return open_images(path, hints)
    return [as_image(str(path), joined(path, named_axis(path) or axis), hints)]


def background_of(found: Sequence[LabelledImage]) -> Background:
    """Return what is 0 in a set of colour masks, or None if it has none."""
    on_white = {each.labels.is_on_white for each in found if each.labels.kind == "colours"}
    return None if not on_white else "white" if all(on_white) else "black"


def classes_of(
    found: Sequence[LabelledImage], known: Sequence[LabelClass] = ()
) -> tuple[LabelClass, ...]:
    """Add to the ``known`` classes those that the label files name."""
    named, taken = dict[int, tuple[LabelClass, Path]](), {each.value for each in known}
    for file in found:
        for each in (each for each in file.labels.classes if each.value not in taken):
            first, path = named.setdefault(each.value, (each, file.labels_path))
            if first.name != each.name:
                raise BadInput(
                    f"The label {each.value} is {first.name!r} in {path}, but {each.name!r} in "
                    f"{file.labels_path}. Use labels from one model."
                )
    return (*known, *(named[value][0] for value in sorted(named)))


def with_same_values(
    found: list[LabelledImage],
    background: Background,
    *,
    as_objects: bool,
    background_value: int | None = None,
    ignore: Ignore = None,
    palette: Sequence[int] | None = None,
    classes: Sequence[LabelClass] = (),
    as_stored: bool = False,
) -> list[LabelledImage]:
    """Read labels so that a value means the same in each file. Objects need only the same 0.

    What is corrected for that is in the notes of each ``labels.stack``. Call `check_one_reading`
    on the result, which refuses what would have to be guessed.

    Parameters
    ----------
    background_value : int, optional
        The value or the colour that is read as 0, if the user has named it.
    ignore : int or "none", optional
        The value of the pixels that do not count.
    palette : sequence of int, optional
        The colour of each value in training; see `palette_of`.
    classes : sequence of LabelClass
        The classes that have a value already, for outlines that name theirs; see `classes_of`.
    as_stored : bool
        Whether to correct no soft edges, palettes and backgrounds.
    """
    is_named = background_value is not None

    def agree(labels: LabelImage) -> LabelImage:
        if as_objects and labels.kind != "grey":
            return replace(labels, is_on_white=False) if is_named else labels
        is_colour = labels.kind == "grey" or (labels.palette and not as_stored)
        kind = "colours" if background and is_colour else labels.kind
        is_binary = kind == "rois" and not labels.has_classes
        is_on_white = background == "white" and not is_named
        return replace(labels, kind=kind, is_on_white=is_on_white, is_binary=is_binary)

    labels = [agree(each.labels) for each in found]
    labels = _without_regions(labels) if as_objects else with_same_classes(labels, classes)
    if not as_stored:
        labels = without_soft_edges(labels, [each.image for each in found], ignore)
        labels = labels if as_objects else with_same_colours(labels, palette or ())
    labels = [replace(each, ignore=None if ignore == "none" else ignore) for each in labels]
    if not as_stored:
        labels = [with_background(x, background_value, as_objects=as_objects) for x in labels]
    return [replace(each, labels=own) for each, own in zip(found, labels, strict=True)]


def _without_regions(labels: list[LabelImage]) -> list[LabelImage]:
    """Where QuPath has found nothing, its export has only the annotation in which it has looked."""
    largest = max((x.annotations.largest_detection for x in labels if x.annotations), default=0)
    return [
        replace(x, stack=x.annotations.as_objects(largest))
        if largest and x.annotations and not x.annotations.largest_detection
        else x
        for x in labels
    ]


def contents_of(path: Path, axis: str = "Z") -> dict[str, RawImage]:
    """Return the `contents` of a file, or of a sequence."""
    if is_sequence(path):
        return {str(path): joined(path, named_axis(path) or axis)}
    return contents(path)


def _axis_of(sequence: Path, labels_path: Path, shape: tuple[int, ...]) -> str:
    """Tell from the labels' shape whether the files of an image are its slices or its channels."""
    files = files_of(sequence)
    if parts_in(sequence):
        return "C"
    one = plain_shape(next(iter(contents(files[0]).values())))
    if sorted(shape) != sorted(one):
        return "Z"
    if counts_channels(sequence):  # other numbered files may just as well be separate images
        return "C"
    raise BadInput(
        f"By its name, {labels_path} is for all the {len(files)} files {sequence}, but it has the "
        f"shape of one. If it is for one, give it that name, such as {files[0].name}. If they are "
        "channels, end their names with _c1, _c2 and so on."
    )


def _check_series(path: Path, images: int, labels_path: Path, labels: int) -> None:
    if images != labels:
        raise BadInput(
            f"{path} holds {images} images (series), but {labels_path} holds labels for "
            f"{labels}. Give labels with as many series, or save each series in its own file."
        )
