"""The recipe in a run folder: its settings there, and the model that a run holds."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import torch

from livetrain import BadInput, Run, load_run
from livetrain._imaging.axes import Hints
from livetrain._imaging.datasets import Background
from livetrain.segmentation._design import Design, Kind, Size
from livetrain.segmentation._network import Segmenter

_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What it takes to build a run's task again.

    Attributes
    ----------
    images, labels : str
        Files or folders; relative ones lie in the run folder.
    axes : str, optional
        As the user gave them.
    likely_axes, overruled_axes : str, optional
        Those of the first image, for images that do not name theirs; and what its file said
        instead, for images that say the same.
    background : {"black", "white"}, optional
        The colour that is 0, if the labels are in colours.
    ndim : int, optional
        2 takes stacks slice by slice. By default 3 if the images have a Z.
    channels : list of int, optional
        The channels that the model takes from an image, counted from 0, if not all.
    validation : list of str
        The names of the image files that are held out.
    start_from : str, optional
        The run that is fine-tuned.
    """

    kind: Kind = "semantic"
    sparse: bool
    images: str
    labels: str
    axes: str | None = None
    likely_axes: str | None = None
    overruled_axes: str | None = None
    background: Background = None
    ndim: int | None = None
    channels: list[int] | None = None
    size: Size = "small"
    validation: list[str] = field(default_factory=list)
    seed: int = 0
    seconds: float | None = None
    threads: int | None = None
    start_from: str | None = None
    version: int = _VERSION

    @classmethod
    def of(cls, run: Run) -> Self:
        settings = run.settings.get("recipe")
        if isinstance(settings, dict) and settings.get("version", 0) > _VERSION:
            raise BadInput(f"{run.path} was trained with a newer recipe. Upgrade livetrain.")
        try:
            return cls(**settings)  # type: ignore[arg-type]
        except TypeError:
            raise BadInput(
                f"{run.path} was not trained with livetrain's own recipe. Use the program that "
                "made it, or read it with livetrain.load_run."
            ) from None

    @property
    def learns_objects(self) -> bool:
        """Whether each label value is one object."""
        return self.kind == "instance" and not self.sparse

    def hints(self, axes: str | None) -> Hints:
        """Return how to read further images; ``axes`` is the user's word on them."""
        return Hints(axes, self.likely_axes, self.overruled_axes)

    def as_settings(self) -> dict[str, Any]:
        return {"recipe": asdict(self)}


def load_model(run_dir: str | os.PathLike[str]) -> Segmenter:
    """Return a run's model for `predict`: the best if it had validation, or else the latest."""
    return model_of(load_run(run_dir))


def model_of(run: Run, epoch: int | None = None) -> Segmenter:
    default = "best" if Recipe.of(run).validation else "latest"
    return model_from(run.snapshot(default if epoch is None else epoch).state_dict())  # type: ignore[arg-type]


def model_from(weights: Mapping[str, Any]) -> Segmenter:
    """Build the model that a state dict is of, in eval mode on the CPU."""
    design = Design(**weights["_extra_state"])
    model = Segmenter(design, weights["values"].tolist(), torch.Generator())
    model.load_state_dict(weights)
    return model.eval()
