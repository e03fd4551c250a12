"""From files to examples, as a recipe reads them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from livetrain import BadInput, load_run
from livetrain._imaging.datasets import Labelled, agreed, background_of, notes_on, open_pair
from livetrain._imaging.examples import Example, examples_in
from livetrain._imaging.pairing import pair
from livetrain._imaging.stack import Stack, as_volume
from livetrain.segmentation._saved import Recipe

_INHERITED = ("ndim", "channels", "background")  # from the run that is fine-tuned
_MANY_CLASSES = 20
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
    if recipe.start_from and not recipe.likely_axes:
        earlier = Recipe.of(load_run(recipe.start_from))
        inherited = {key: getattr(recipe, key) or getattr(earlier, key) for key in _INHERITED}
        recipe = replace(recipe, **inherited)
    found, notes = open_pairs(run / recipe.images, run / recipe.labels, recipe, recipe.axes)
    ndim, remarks = _dimensions(found, recipe)
    by_file = defaultdict[str, list[Example]](list)
    for each in found:
        image, labels = picked(each.image, recipe), each.labels
        if ndim == 3:
            image = as_volume(image)
            labels = replace(labels, stack=as_volume(labels.stack))
        by_file[each.path.name] += examples_in(image, labels, ndim, sparse=recipe.sparse)
    remarks += _check_values(found, by_file, recipe)
    first = found[0].image
    settled = replace(
        recipe,
        ndim=ndim,
        likely_axes=recipe.likely_axes or first.axes,
        overruled_axes=first.said if recipe.axes else None,
        background=recipe.background or background_of(found),
    )
    return Data(dict(by_file), settled, notes + remarks)


def open_pairs(
    images: Path, labels: Path, recipe: Recipe, axes: str | None
) -> tuple[list[Labelled], list[str]]:
    """Pair and open files; return them, and what the user should hear of."""
    pairs = pair(images, labels)
    found = [each for files in pairs.matched for each in open_pair(*files, recipe.hints(axes))]
    background, as_objects = recipe.background or background_of(found), recipe.learns_objects
    notes = notes_on((each.image for each in found), pairs)
    return agreed(found, background, as_objects=as_objects), notes


def picked(image: Stack, recipe: Recipe) -> Stack:
    """Return an image with the recipe's channels. The dock saves its pieces with those alone."""
    if not recipe.channels or image.known_range:
        return image
    return replace(image, picked=tuple(recipe.channels))


def with_validation(data: Data) -> Data:
    """Hold out about a seventh of the files, but never a class's last one."""
    is_objects = data.recipe.learns_objects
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


def _dimensions(found: Sequence[Labelled], recipe: Recipe) -> tuple[int, list[str]]:
    depths = [each.image.size("Z") for each in found]
    if recipe.ndim or max(depths) == 1:
        return recipe.ndim or 2, []
    if min(depths) < _LEAST_SLICES:
        return 2, ["Not all images are volumes, so stacks are taken slice by slice."]
    if recipe.learns_objects and any(each.labels.kind == "rois" for each in found):
        return 2, ["A ROI outlines an object on one slice, so stacks are taken slice by slice."]
    return 3, []


def _check_values(
    found: Sequence[Labelled], by_file: dict[str, list[Example]], recipe: Recipe
) -> list[str]:
    values = {
        e: {v for example in by_file[e.path.name] for v in example.values if v} for e in found
    }
    if recipe.learns_objects:
        shared = [e for e in found if e.labels.kind == "colours" or len(values[e]) == 1]
        return [
            f"{len(shared)} of the masks, such as {shared[0].labels_path.name}, are binary or in "
            "colours. They are split into connected components, so objects that touch and share "
            "a value count as one."
            for _ in shared[:1]
        ]
    if len(classes := set().union(*values.values())) > _MANY_CLASSES and not recipe.sparse:
        return [f"The labels have {len(classes)} classes. If they are objects, choose that task."]
    named = {frozenset(own): each.labels_path for each, own in values.items() if own}
    if len(named) > 1 and all(own in ({1}, {255}, {65_535}) for own in named):
        listed = ", but ".join(f"{path} uses {min(own)}" for own, path in named.items())
        raise BadInput(
            f"The binary masks disagree on their foreground: {listed}. That would be learnt as "
            "different classes. Save all with the same value."
        )
    return []
