"""The recipes that are installed. Listing them imports none of them."""

import logging
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from pkgutil import resolve_name

from livetrain._control import BadInput
from livetrain.recipes._interface import Recipe


@dataclass(frozen=True, kw_only=True)
class RecipeInfo:
    """What the menus know of a recipe. An entry point names one, in a module with no torch.

    Attributes
    ----------
    title, instructions : str
        Its name in the dock, and what to paint for it.
    for_masks, for_strokes : str
        The `Recipe` class for each kind of labels, as ``module:Class``.
    classes : tuple of str
        The names that the dock starts with, for the labels 1, 2 and so on.
    finds_objects : bool
        Whether its results are objects. Its strokes then mean background, inside and border,
        and whole objects come with them, as `livetrain._drawing.object_labels` describes.
    makes_images : bool
        Whether it learns from images alone, and its results are images.
    """

    title: str
    instructions: str
    for_masks: str
    for_strokes: str
    classes: tuple[str, ...] = ("Background", "Foreground")
    finds_objects: bool = False
    makes_images: bool = False


_BUILT_IN = {
    "semantic": RecipeInfo(
        title="Classes of pixels",
        instructions="Click a class and paint a few strokes with it. Do so for each class.",
        for_masks="livetrain.segmentation:Classes",
        for_strokes="livetrain.segmentation:Classes",
    ),
    "instance": RecipeInfo(
        title="Separate objects",
        instructions="Click a class and paint a few strokes: on the background, inside a few "
        "objects, and on the border where two touch. One Inside stroke makes one object.",
        for_masks="livetrain.segmentation:Objects",
        for_strokes="livetrain.segmentation:Objects",
        classes=("Background", "Inside", "Border"),
        finds_objects=True,
    ),
    "denoise": RecipeInfo(
        title="Remove noise",
        instructions="There is nothing to paint: it learns from the noisy images alone.",
        for_masks="livetrain.denoising:Denoising",
        for_strokes="livetrain.denoising:Denoising",
        classes=(),
        makes_images=True,
    ),
}


@cache
def list_recipes() -> dict[str, RecipeInfo]:
    """Return the recipes by the name that ``--task`` takes and a run folder stores."""
    found = dict(_BUILT_IN)
    for point in entry_points(group="livetrain.recipes"):
        try:
            found.setdefault(point.name, RecipeInfo(**vars(point.load())))
        except Exception as error:  # a broken package must not take the other recipes with it
            logging.getLogger("livetrain").warning("Recipe %s is left out: %r", point.name, error)
    return found


def find_recipe(name: str, sparse: bool) -> Recipe:
    """Import and return an installed recipe, for strokes or for full masks."""
    if not (info := list_recipes().get(name)):
        raise BadInput(
            f"The task {name!r} is unknown. Use one of {list(list_recipes())}, or install the "
            "package that has it."
        )
    return resolve_name(info.for_strokes if sparse else info.for_masks)(sparse)
