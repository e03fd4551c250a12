"""The recipe's task: its loss, its optimizer and its device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from livetrain import BadInput, Task
from livetrain._imaging import Example, classes_of
from livetrain.segmentation._network import Segmenter
from livetrain.segmentation._predicting import predict
from livetrain.segmentation._sampling import Patches

LEARNING_RATE = 1e-2
_AVERAGED_STEPS = 100
_SMOOTHNESS = 1.0
_EDGE = 0.1  # the difference between normalised neighbours from which they count as an edge


def make_task(
    examples: Sequence[Example], *, sparse: bool = False, seed: int = 0, device: str | None = None
) -> Task:
    """Make a task that trains a new network on the examples.

    Parameters
    ----------
    sparse : bool
        Whether label 0 means unlabelled, as with strokes. Otherwise it is a class.
    seed : int
        The recipe draws from its own generators only.
    device : str, optional
        By default CUDA, MPS or the CPU, whichever is there first.
    """
    if not examples:
        raise BadInput("There is nothing to train on. Give at least one image with labels.")
    channels = _channels(examples)
    classes = classes_of(examples, sparse=sparse)
    target_device = choose_device(device)
    model = Segmenter(channels, classes, torch.Generator().manual_seed(seed)).to(target_device)
    optimizer = torch.optim.AdamW(model.learner.parameters(), LEARNING_RATE, fused=True)
    rng = np.random.default_rng(seed)
    step = _Step(model, optimizer, smoothness=_SMOOTHNESS if sparse else 0.0)
    data = Patches(examples, classes, rng)
    return Task(model, optimizer, data, step, predict=predict, state={"rng": rng, "step": step})


class _Step:
    """One step of the recipe. It counts its calls, to shorten the average at the start."""

    def __init__(self, model: Segmenter, optimizer: torch.optim.Optimizer, smoothness: float):
        self._model = model
        self._optimizer = optimizer
        self._smoothness = smoothness
        self._calls = 0

    def __call__(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        model = self._model
        images, targets = (part.to(model.values.device) for part in batch)
        images = images.contiguous(memory_format=torch.channels_last)
        scores = model(images).contiguous()
        loss = functional.cross_entropy(scores, targets)
        if self._smoothness:
            loss = loss + self._smoothness * _roughness(scores, images)
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        self._calls += 1
        model.update_average(max(4 / (self._calls + 3), 1 / _AVERAGED_STEPS))
        return loss

    def state_dict(self) -> dict[str, int]:
        return {"calls": self._calls}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self._calls = state["calls"]


def _roughness(scores: Tensor, images: Tensor) -> Tensor:
    """Penalise a change of class between neighbours that look alike.

    Strokes say nothing about where a class ends; this moves its border to an edge.
    """
    chances = scores.softmax(dim=1)
    total = scores.new_zeros(())
    for axis in (2, 3):
        alike = torch.exp(-images.diff(dim=axis).square().mean(1) / (2 * _EDGE**2))
        total = total + (alike * chances.diff(dim=axis).abs().sum(1)).mean()
    return total


def choose_device(name: str | None) -> torch.device:
    """Return the named device, checked; or else CUDA, MPS or the CPU."""
    if name is None:
        found = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
        return torch.device(next((name for name, there in found.items() if there), "cpu"))
    try:
        return torch.zeros(1, device=name).device
    except (AssertionError, ImportError, RuntimeError) as error:
        raise BadInput(
            f"The device {name!r} cannot be used here: {str(error).splitlines()[0][:200]}. "
            "Use 'cpu', or leave the choice to livetrain."
        ) from error


def _channels(examples: Sequence[Example]) -> int:
    first = examples[0]
    for example in examples:
        if len(example.image) != len(first.image):
            raise BadInput(
                f"The channels differ: {first.name} has {len(first.image)}, and {example.name} "
                f"has {len(example.image)}. Train on images with the same channels."
            )
    return len(first.image)
