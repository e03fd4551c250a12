"""Folders of images and labels, opened as pairs."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from livetrain._control import BadInput
from livetrain._imaging.axes import AxisHints
from livetrain._imaging.formats import rois
from livetrain._imaging.labels import LabelImage, as_labels, from_rois, plain_shape
from livetrain._imaging.opening import as_image, contents, open_images
from livetrain._imaging.pairing import Pairs
from livetrain._imaging.stack import Stack

Background = Literal["black", "white"] | None


@dataclass(frozen=True, eq=False)
class LabelledImage:
    """One image of a file, and its labels."""

    path: Path
    image: Stack
    labels_path: Path
    labels: LabelImage


def open_pair(path: Path, labels_path: Path, hints: AxisHints) -> list[LabelledImage]:
    """Open an image file and its labels, series by series."""
    if labels_path.suffix.lower() in rois.SUFFIXES:
        images = open_images(path, hints)
        _check_series(path, len(images), labels_path, 1)
        return [LabelledImage(path, images[0], labels_path, from_rois(labels_path, images[0]))]
    series, masks = contents(path), contents(labels_path)
    _check_series(path, len(series), labels_path, len(masks))
    found = []
    for (name, stored), (mask_name, mask) in zip(series.items(), masks.items(), strict=True):
        image = as_image(name, stored, replace(hints, labels_shape=plain_shape(mask)))
        found.append(LabelledImage(path, image, labels_path, as_labels(mask_name, mask, image)))
    return found


def background_of(found: list[LabelledImage]) -> Background:
    """Return what is 0 in a set of colour masks, or None if it has none."""
    on_white = {each.labels.is_on_white for each in found if each.labels.kind == "colours"}
    return None if not on_white else "white" if all(on_white) else "black"


def with_same_values(
    found: list[LabelledImage], background: Background, *, as_objects: bool
) -> list[LabelledImage]:
    """Read labels so that a value means the same in each file. Objects need only the same 0."""

    def agree(labels: LabelImage) -> LabelImage:
        if as_objects and labels.kind != "grey":
            return labels
        kind = "colours" if background and labels.kind == "grey" else labels.kind
        return replace(
            labels, kind=kind, is_on_white=background == "white", is_binary=kind == "rois"
        )

    return [replace(each, labels=agree(each.labels)) for each in found]


def notes_on(images: Iterable[Stack], pairs: Pairs | None = None) -> list[str]:
    """Say what was assumed and what was left out, each kind once."""
    names = defaultdict[str, list[str]](list)
    for image in images:
        for note in image.notes:
            names[note].append(image.name)
    notes = [
        f"{first}{f' (like {len(others)} more)' if others else ''} {note}"
        for note, (first, *others) in names.items()
    ]
    if pairs and pairs.unlabelled:
        notes.append(_left_out(pairs.unlabelled, "images have no labels"))
    if pairs and pairs.unused:
        notes.append(_left_out(pairs.unused, "label files match no image"))
    return notes


def _left_out(files: list[Path], why: str) -> str:
    shown = ", ".join(file.name for file in files[:5]) + (", …" if len(files) > 5 else "")
    return f"{len(files)} {why} and are left out: {shown}"


def _check_series(path: Path, images: int, labels_path: Path, labels: int) -> None:
    if images != labels:
        raise BadInput(
            f"{path} holds {images} images (series), but {labels_path} holds labels for "
            f"{labels}. Give labels with as many series, or save each series in its own file."
        )
