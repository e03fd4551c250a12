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
    """

    title: str
    instructions: str
    for_masks: str
    for_strokes: str


_BUILT_IN = {
    "semantic": RecipeInfo(
        title="Classes of pixels",
        instructions="Paint the background with label 1, and what you look for with label 2.",
        for_masks="livetrain.segmentation:Classes",
        for_strokes="livetrain.segmentation:Classes",
    ),
    "instance": RecipeInfo(
        title="Separate objects",
        instructions="Paint the background with label 1, the inside of a few objects with 2, and "
        "the borders between touching ones with 3.",
        for_masks="livetrain.segmentation:ObjectsFromMasks",
        for_strokes="livetrain.segmentation:ObjectsFromStrokes",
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
