"""Opening an image file with its labels. All of it blocks, on any thread."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._datasets.datasets import (
    LabelledImage,
    background_of,
    contents_of,
    open_pair,
    with_same_values,
)
from livetrain._datasets.examples import values_in
from livetrain._datasets.label_values.ambiguity import check_one_reading
from livetrain._datasets.labels import LabelImage
from livetrain._drawing.drawn import Drawn
from livetrain._drawing.packed import PackedLabels
from livetrain._io.axes import AxisHints
from livetrain._io.fingerprint import digest_of
from livetrain._io.opening import as_image
from livetrain._io.regions import whole
from livetrain._io.sequences import files_of
from livetrain._io.stack import Stack
from livetrain._measuring.relabelling import separate_objects
from livetrain._project.classes import ClassList
from livetrain._project.images.image import OpenImage, ProjectImage
from livetrain._project.layers import MAX_LAYER
from livetrain._project.messages import text_of
from livetrain._project.settings import ReadOptions
from livetrain._project.storage.labels import ImageStore
from livetrain._project.storage.record import ImageRecord


class UnclearAxes(BadInput):
    """A file that may be readable once the user has named its ``ndim`` axes."""

    ndim = 0


def open_image(image: ProjectImage, classes: ClassList, options: ReadOptions) -> OpenImage:
    assert image.file
    store, version, label_file = image.store, stamp_of(image.file), image.label_file
    stacks, labelled, notes = open_series(image.file, label_file, options)
    if image.series >= len(stacks):
        raise BadInput(f"{image.file} no longer has a series {image.series + 1}.")
    stack = stacks[image.series]
    record = ImageRecord(
        id=store.name,
        name=image.name,
        series=image.series,
        shape=stack.extent,
        digest=digest_of(stack),
    )
    drawn, in_file = store.read(options, stack.extent), {}
    if labelled:
        labels, are_masks = labelled[image.series].labels, options.label_files == "masks"
        notes += [f"Its label file {text_of(note)}" for note in labels.stack.notes]
        packed = _packed(labels, drawn, classes, are_masks=are_masks)
        # Corrections that do not say which strokes they overrule are later than the whole file.
        in_file = {"kept": packed} if are_masks else {"strokes": packed, "settled": packed}
        unchanged: dict[str, Any] = {x: packed for x in in_file if not store.has(x, options.kind)}
        if not are_masks:
            unchanged["strokes"] = store.over_file(packed)
            unchanged |= {} if drawn.kept else {"settled": None}
        if are_masks and drawn.kept and not drawn.is_checked:  # corrections from before the file
            amended = replace(drawn, strokes=None).result(packed.unpack())
            unchanged["kept"] = PackedLabels.of(amended.astype(drawn.dtype))
        drawn = replace(drawn, **unchanged)
        if "kept" in unchanged:
            drawn = replace(drawn, checked=np.ones(packed.shape[:-2], bool))
    notes += [f"This image {text_of(note)}" for note in stack.notes]
    is_in_doubt = not store.is_empty and bool(store.record and store.record.digest != record.digest)
    opened = OpenImage(
        stack, drawn, record, (version, options), is_in_doubt, notes, len(stacks), in_file
    )
    if not label_file:
        return opened
    is_bad = not labelled and options.label_files != "unused"
    return opened._replace(with_label_file=partial(_drawn_on, image), has_bad_file=is_bad)


def _drawn_on(
    image: ProjectImage, store: ImageStore, classes: ClassList, options: ReadOptions
) -> Drawn:
    return open_image(replace(image, store=store), classes, options).drawn


def open_series(
    file: Path, label_file: Path | None, options: ReadOptions
) -> tuple[list[Stack], list[LabelledImage], list[str]]:
    """Return a file's images, them with their labels if those can be used, and notes."""
    notes = []
    if label_file and options.label_files != "unused":
        try:
            labelled = _open_labelled(file, label_file, options)
            return [each.image for each in labelled], labelled, []
        except BadInput as error:
            notes.append(f"Its label file is not used. {text_of(error)}")
    stacks = []
    for name, stored in contents_of(file).items():
        try:
            stacks.append(as_image(name, stored, AxisHints(options.axes, only_if_fit=True)))
        except BadInput as error:
            unclear = UnclearAxes(error)
            unclear.ndim = sum(length > 1 for length in stored.pixels.shape)
            raise unclear from error
    return stacks, [], notes


def stamp_of(file: Path) -> tuple[int, int, int] | None:
    """Return what changes if a file is saved again, or if another takes its name."""
    with suppress(OSError):
        stats = [each.stat() for each in files_of(file)]
        return sum(x.st_size for x in stats), sum(x.st_mtime_ns for x in stats), stats[0].st_ino
    return None


def _open_labelled(file: Path, label_file: Path, options: ReadOptions) -> list[LabelledImage]:
    found = open_pair(file, label_file, AxisHints(given=options.axes))
    as_objects = options.finds_objects and options.label_files == "masks"
    found = with_same_values(found, background_of(found), as_objects=as_objects)
    usable = [each.labels for each in found if math.prod(each.labels.shape) <= MAX_LAYER]
    check_one_reading(usable, as_objects=as_objects, sparse=options.label_files == "strokes")
    return found


def _packed(
    labels: LabelImage, drawn: Drawn, classes: ClassList, *, are_masks: bool
) -> PackedLabels:
    if math.prod(labels.shape) > MAX_LAYER:
        raise BadInput(
            f"{labels.stack.name} is too large for the dock, which takes labels of up to "
            f'{MAX_LAYER:,} pixels. Use it with "livetrain train", or set "Label files are" to '
            "Not used."
        )
    if are_masks and drawn.as_objects:
        with separate_objects(labels, drawn.ndim) as parts:
            data: NDArray[Any] = np.array(parts[whole(labels.shape)], np.uint32)
    else:
        values = values_in(data := labels.read())
        own = [classes.class_of(value, in_masks=are_masks) for value in values]
        data = np.array(own, np.uint8)[np.searchsorted(values, data)]
    return PackedLabels.of(data.reshape(drawn.strokes.shape))
