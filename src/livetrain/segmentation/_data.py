"""From files to examples, as a recipe reads them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from livetrain._imaging.axes import Hints
from livetrain._imaging.datasets import Labelled, as_classes, notes_on, open_pair
from livetrain._imaging.examples import Example, examples_in
from livetrain._imaging.pairing import pair
from livetrain._imaging.stack import Stack
from livetrain.segmentation._saved import Recipe

_LEAST_SLICES = 4  # fewer are no volume
_LEAST_FOR_VALIDATION = 8
_MOST_HELD_OUT = 16


@dataclass(frozen=True)
class Data:
    """Examples by the name of their file; the recipe with all that they settle; and notes."""

    by_file: dict[str, list[Example]]
    recipe: Recipe
    notes: list[str]

    @property
    def training(self) -> list[Example]:
        held_out = self.recipe.validation
        return [e for name, found in self.by_file.items() if name not in held_out for e in found]

    @property
    def validation(self) -> list[Example]:
        return [e for name in self.recipe.validation for e in self.by_file.get(name, ())]


def read_data(recipe: Recipe, run: Path = Path()) -> Data:
    """Open a recipe's files, and check their labels. Blocks."""
    found, notes = open_pairs(run / recipe.images, run / recipe.labels, recipe, recipe.axes)
    images = [each.image for each in found]
    ndim = recipe.ndim or (3 if all(i.size("Z") >= _LEAST_SLICES for i in images) else 2)
    if not recipe.ndim and ndim == 2 and any(image.size("Z") > 1 for image in images):
        notes.append("Not all images are volumes, so stacks are taken slice by slice.")
    by_file = defaultdict[str, list[Example]](list)
    for each in found:
        image, labels = picked(each.image, recipe), each.labels
        if ndim == 3:
            image = replace(image, is_volume=True)
            labels = replace(labels, stack=replace(labels.stack, is_volume=True))
        by_file[each.path.name] += examples_in(image, labels, ndim, sparse=recipe.sparse)
    if recipe.kind == "instance" and not recipe.sparse:
        notes += _notes_on_objects(found, by_file)
    likely = recipe.likely_axes or images[0].axes
    return Data(dict(by_file), replace(recipe, ndim=ndim, likely_axes=likely), notes)


def open_pairs(
    images: Path, labels: Path, recipe: Recipe, axes: str | None
) -> tuple[list[Labelled], list[str]]:
    """Pair and open files; return them, and what the user should hear of."""
    pairs, hints = pair(images, labels), Hints(axes, recipe.likely_axes)
    found = [each for files in pairs.matched for each in open_pair(*files, hints)]
    notes = notes_on((each.image for each in found), pairs)
    return (found if recipe.kind == "instance" else as_classes(found)), notes


def picked(image: Stack, recipe: Recipe) -> Stack:
    """Return an image with the recipe's channels. The dock saves its pieces with those alone."""
    if not recipe.channels or image.known_range:
        return image
    return replace(image, picked=tuple(recipe.channels))


def with_validation(data: Data) -> Data:
    """Hold out about a seventh of the files, but never a class's last one."""
    is_objects = data.recipe.kind == "instance" and not data.recipe.sparse
    values = {
        name: {min(v, 1) if is_objects else v for example in found for v in example.values}
        for name, found in data.by_file.items()
        if found
    }
    names, held_out = list(values), list[str]()
    wanted = min(round(len(names) / 7), _MOST_HELD_OUT) * (len(names) >= _LEAST_FOR_VALIDATION)
    for name in (names[index] for index in np.random.default_rng(0).permutation(len(names))):
        others = (values[other] for other in names if other != name and other not in held_out)
        if len(held_out) < wanted and values[name] <= set().union(*others):
            held_out.append(name)
    return replace(data, recipe=replace(data.recipe, validation=sorted(held_out)))


def _notes_on_objects(found: Sequence[Labelled], by_file: dict[str, list[Example]]) -> list[str]:
    def is_binary(each: Labelled) -> bool:
        return len({v for example in by_file[each.path.name] for v in example.values if v}) == 1

    shared = [e.labels_path.name for e in found if e.labels.kind == "colours" or is_binary(e)]
    if not shared:
        return []
    return [
        f"{len(shared)} of the masks, such as {shared[0]}, are binary or in colours. They are "
        "split into connected components, so objects that touch and share a value count as one."
    ]
