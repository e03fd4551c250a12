"""Denoising, for a Python program."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from livetrain import BadInput, Rank, Task
from livetrain._datasets.examples import check_target, unlabelled_examples
from livetrain._io.stack import Stack
from livetrain.denoising._denoiser import Denoiser
from livetrain.denoising._recipe import Denoising
from livetrain.recipes import Network, RecipeConfig, TaskSettings


def make_task(
    images: Sequence[ArrayLike],
    clean: Sequence[ArrayLike] | None = None,
    *,
    ndim: Literal[2, 3] = 2,
    size: Literal["small", "medium", "large"] = "small",
    network: Network | None = None,
    seed: int = 0,
    device: str | None = None,
    start_from: Denoiser | None = None,
    rank: Rank | None = None,
) -> Task:
    """Make a task that learns to remove the noise from such images.

    Parameters
    ----------
    images : sequence of arrays
        Noisy planes, or with ``ndim=3`` volumes, with any channels first.
    clean : sequence of arrays, optional
        The same places with less noise, in any scale. Without them it learns from blind spots.
    size, network, seed, device, start_from, rank
        As for `livetrain.segmentation.make_task`.
    """
    if clean is not None and len(clean) != len(images):
        raise BadInput(f"There are {len(images)} images and {len(clean)} clean ones. Give as many.")
    examples = []
    for number, pixels in enumerate(images):
        image, target = Stack.of(np.array(pixels), ndim, f"image {number}"), None
        if clean is not None:
            target = Stack.of(np.array(clean[number]), ndim, f"clean image {number}")
            check_target(image, target)
        examples += unlabelled_examples(image, ndim, target)
    settings = TaskSettings(size=size, seed=seed, device=device, start_from=start_from, rank=rank)
    recipe = Denoising(sparse=False)
    return (recipe.with_network(network) if network else recipe).make_task(examples, settings)


def load_model(run_dir: str | os.PathLike[str], *, network: Network | None = None) -> Denoiser:
    """Return the model of a run folder or a model file, for `predict`."""
    model = RecipeConfig.open_model(Path(run_dir).expanduser(), network).advised().model
    if not isinstance(model, Denoiser):
        raise BadInput(f"{run_dir} is not a denoiser. Open it with livetrain.segmentation.")
    return model
