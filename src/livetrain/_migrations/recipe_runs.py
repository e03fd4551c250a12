"""Reading the files of a recipe's stored run as the release that started it did. No torch."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from livetrain._control import BadInput
from livetrain._datasets.datasets import LabelledImage
from livetrain._datasets.folders import is_single
from livetrain._datasets.label_values.backgrounds import value_around, with_zero_for
from livetrain._datasets.labels import sample_boxes
from livetrain._datasets.matching import LABEL_SUFFIX, Matcher
from livetrain._datasets.pairing import Pairs, own_labels, pair
from livetrain._io.names import Name
from livetrain._io.opening import is_outlines
from livetrain._io.stack import reading

_IMAGES = ".tif", ".tiff", ".btf", ".tf8", ".png", ".jpg", ".jpeg"
_LABELS = *_IMAGES, ".zip", ".roi"


def pair_as_version_1(images: Path, labels: Path) -> Pairs:
    """Find just the files of a run that knew no subfolders, few formats and few names."""
    if is_single(images) and is_single(labels):
        return pair(images, labels)
    found, masks = _files_in(images, _IMAGES), _files_in(labels, _LABELS)
    if images.resolve() == labels.resolve() and (own := own_labels(x.path for x in found)):
        return Pairs(list(own.items()), [], [])
    if labels.resolve() in (images.resolve(), images.resolve().parent) and not is_single(labels):
        masks = [x for x in masks if is_outlines(x.path) or LABEL_SUFFIX.search(x.key)]
    taken = {_place_of(name) for name in masks}
    matcher = Matcher([name for name in found if _place_of(name) not in taken], masks)
    matcher.match_plain_names()
    if not matcher.found:
        raise BadInput(
            f"The run was trained on images in {images} and labels with the same names in "
            f"{labels}, and there are none now. Put them back, or start a new run from this one."
        )
    return Pairs(sorted(matcher.found.items(), key=lambda files: files[0].name), [], [])


def with_guessed_backgrounds(found: Sequence[LabelledImage]) -> list[LabelledImage]:
    """Read objects as the runs up to version 2 did: the value around them is the background."""
    masks = [each.labels for each in found]
    around = [0 if x.kind == "rois" else x.background or value_around(x) for x in masks]
    votes = Counter(value for value in around if value is not None)
    usual = max(votes, key=lambda value: (votes[value], value == 0), default=0)
    result = []
    for each, labels, own in zip(found, masks, around, strict=True):
        if own is None:
            own = usual if usual and (labels[sample_boxes(labels.shape)[0]] == usual).any() else 0
        is_right = own == labels.background
        result.append(each if is_right else replace(each, labels=with_zero_for(labels, own)))
    return result


def _place_of(name: Name) -> Path:
    return name.path.parent.resolve() / name.path.name


def _files_in(path: Path, suffixes: tuple[str, ...]) -> list[Name]:
    if is_single(path):
        return [Name.of(path)]
    with reading(path):
        files = sorted(file for file in path.iterdir() if not file.name.startswith((".", "~$")))
    return [
        Name.of(x) for x in files if is_single(x) and (x.is_dir() or x.suffix.lower() in suffixes)
    ]
