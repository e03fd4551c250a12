"""The recipe in a run folder: its settings there, and the model that a run holds."""

import os
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import torch

from livetrain import BadInput, Run, load_run
from livetrain.segmentation._network import Segmenter

_NAME = "unet2d-8-16-32"


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What it takes to build a run's task again.

    Attributes
    ----------
    images, labels : str
        Files or folders; relative ones lie in the run folder.
    validation : list of str
        The names of the image files that are held out.
    start_from : str, optional
        The run that is fine-tuned.
    """

    sparse: bool
    images: str
    labels: str
    validation: list[str] = field(default_factory=list)
    seed: int = 0
    seconds: float | None = None
    threads: int | None = None
    start_from: str | None = None
    network: str = _NAME

    @classmethod
    def of(cls, run: Run) -> Self:
        try:
            recipe = cls(**run.settings["recipe"])
        except (KeyError, TypeError):
            raise BadInput(
                f"{run.path} was not trained with livetrain's own recipe. Use the program that "
                "made it, or read it with livetrain.load_run."
            ) from None
        if recipe.network != _NAME:
            raise BadInput(f"{run.path} has the network {recipe.network!r}. Upgrade livetrain.")
        return recipe

    def as_settings(self) -> dict[str, Any]:
        return {"recipe": asdict(self)}


def load_model(run_dir: str | os.PathLike[str]) -> Segmenter:
    """Return a run's model for `predict`: the best if it had validation, or else the latest."""
    return model_of(load_run(run_dir))


def model_of(run: Run, epoch: int | None = None) -> Segmenter:
    """Build the model of a run, in eval mode on the CPU."""
    default = "best" if Recipe.of(run).validation else "latest"
    weights = run.snapshot(default if epoch is None else epoch).state_dict()  # type: ignore[arg-type]
    channels = weights["learner.down.0.0.0.weight"].shape[1]
    model = Segmenter(channels, weights["values"].tolist(), torch.Generator())
    model.load_state_dict(weights)
    return model.eval()
