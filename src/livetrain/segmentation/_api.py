"""The recipes, for a Python program."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from livetrain import Rank, Task
from livetrain._datasets.examples import Example
from livetrain.recipes import Network, RecipeConfig, TaskSettings, find_recipe
from livetrain.segmentation._networks.segmenter import Segmenter
from livetrain.segmentation._recipes.base import recipe_of


def make_task(
    examples: Sequence[Example],
    *,
    kind: Literal["semantic", "instance"] = "semantic",
    sparse: bool = False,
    size: Literal["small", "medium", "large"] = "small",
    network: Network | None = None,
    seed: int = 0,
    device: str | None = None,
    validation: Sequence[Example] = (),
    start_from: Segmenter | None = None,
    rank: Rank | None = None,
) -> Task:
    """Make a task that trains the recipe's network on the examples.

    Parameters
    ----------
    kind : {"semantic", "instance"}
        Whether to learn classes, or to tell objects apart.
    sparse : bool
        Whether label 0 means unlabelled, as with strokes. Strokes for objects are 1 on the
        background, 2 inside and 3 on borders.
    size : {"small", "medium", "large"}
        A larger network sees further, and is slower.
    network : str or callable, optional
        In place of the U-Net: a network's name, or ``build(channels, outputs, ndim)``, which
        returns a new ``nn.Module``. See docs/networks.md.
    seed : int
        The recipe draws from its own generators only.
    device : str, optional
        By default CUDA, MPS or the CPU, whichever is there first.
    validation : sequence of Example
        Held-out examples, scored after each epoch as ``val/loss`` and ``val/iou``.
    start_from : model, optional
        A result of `load_model` to fine-tune a copy of. It keeps its network, and its head grows
        by any new classes.
    rank : Rank, optional
        From `livetrain.process_group`. The ranks share out the examples and average their
        gradients; give the worker ``distributed=True``.
    """
    settings = TaskSettings(
        validation=validation, size=size, seed=seed, device=device, rank=rank, start_from=start_from
    )
    recipe = find_recipe(kind, sparse)
    return (recipe.with_network(network) if network else recipe).make_task(examples, settings)


def predict(model: Segmenter, image: ArrayLike) -> NDArray[np.integer[Any]]:
    """Return the label value, or the object's number, of each pixel.

    The image is a plane or a volume, as the model was trained on, with any channels first: after
    ``train --channel``, just those, in that order. The model must be in eval mode.
    ``worker.preview(image)`` does the same on a snapshot.
    """
    return recipe_of(model).predict_array(model, image)


def load_model(run_dir: str | os.PathLike[str], *, network: Network | None = None) -> Segmenter:
    """Return the model of a run folder or a model file, for `predict`.

    Of a run, that is the best if it had validation, or else the latest. ``network`` is the function
    that built its network, if that is not an installed one.
    """
    return RecipeConfig.open_model(Path(run_dir).expanduser(), network).advised().model
