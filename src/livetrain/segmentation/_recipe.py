"""The recipe's task: its loss, its optimizer and its device."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional

from livetrain import BadInput, Task
from livetrain._imaging import Example, classes_of, with_channels
from livetrain.segmentation._network import Segmenter
from livetrain.segmentation._predicting import predict
from livetrain.segmentation._sampling import Patches
from livetrain.segmentation._scores import Validation

LEARNING_RATE = 1e-2
_FINE_TUNING_RATE = 5e-3
_AVERAGED_STEPS = 100
_SMOOTHNESS = 1.0
_EDGE = 0.1  # the difference between normalised neighbours from which they count as an edge


def make_task(
    examples: Sequence[Example],
    *,
    sparse: bool = False,
    seed: int = 0,
    device: str | None = None,
    validation: Sequence[Example] = (),
    start_from: Segmenter | None = None,
) -> Task:
    """Make a task that trains the recipe's network on the examples.

    Parameters
    ----------
    sparse : bool
        Whether label 0 means unlabelled, as with strokes. Otherwise it is a class.
    seed : int
        The recipe draws from its own generators only.
    device : str, optional
        By default CUDA, MPS or the CPU, whichever is there first.
    validation : sequence of Example
        Held-out examples, scored after each epoch as ``val/loss`` and ``val/iou``.
    start_from : model, optional
        A result of `load_model` to fine-tune a copy of. Its head grows by any new classes.
    """
    if not examples:
        raise BadInput("There is nothing to train on. Give at least one image with labels.")
    classes = classes_of(examples, sparse=sparse)
    if start_from is None:
        channels = max(len(example.image) for example in examples)
        model = Segmenter(channels, classes, torch.Generator().manual_seed(seed))
    else:
        model = copy.deepcopy(start_from).train()
        model.learner.load_state_dict(model.average.state_dict())
        model.add_classes(classes)
    task = task_for(model, examples, validation, sparse=sparse, seed=seed, device=device)
    if start_from is not None:
        task.optimizers["0"].param_groups[0]["lr"] = _FINE_TUNING_RATE
    return task


def task_for(
    model: Segmenter,
    examples: Sequence[Example],
    validation: Sequence[Example],
    *,
    sparse: bool,
    seed: int,
    device: str | None,
) -> Task:
    """Make the recipe's task around a model, as it is."""
    for example in (*examples, *validation):
        with_channels(example.image, model.channels, example.name)
    model.to(choose_device(device)).train()
    patches = partial(Patches, channels=model.channels, sparse=sparse)
    data = patches(examples, model.classes, seed=seed)
    known = set(model.classes) - ({0} if sparse else set())
    scorable = [example for example in validation if known.intersection(example.values)]
    validate = Validation(partial(patches, scorable, seed=0)) if scorable else None
    optimizer = torch.optim.AdamW(model.learner.parameters(), LEARNING_RATE, fused=True)
    step = _Step(model, optimizer, smoothness=_SMOOTHNESS if sparse else 0.0)
    return Task(
        model, optimizer, data, step, predict, validate, state={"rng": data.rng, "step": step}
    )


def add_classes(task: Task, classes: Sequence[int]) -> None:
    """Grow the head of a task in training. Only inside an edit."""
    model, optimizer = cast(Segmenter, task.model), task.optimizers["0"]
    for parameter in model.learner.head.parameters():
        optimizer.state.pop(parameter, None)
    model.add_classes(classes)
    optimizer.param_groups[0]["params"] = list(model.learner.parameters())
    cast(Patches, task.data).classes = model.classes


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
        probe = torch.zeros(1, device=name)
        probe.cpu()
        return probe.device
    except (AssertionError, ImportError, RuntimeError) as error:
        raise BadInput(
            f"The device {name!r} cannot be used here: {str(error).splitlines()[0][:200]}. "
            "Use 'cpu', or leave the choice to livetrain."
        ) from error
