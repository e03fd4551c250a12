"""Denoising, as a recipe."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from livetrain import BadInput, Task
from livetrain._control import Sample, offer_samples
from livetrain._datasets.examples import Example
from livetrain._io.channels import find_channels, with_named_channels
from livetrain._io.regions import whole
from livetrain._io.stack import Stack, as_volume
from livetrain._networks import (
    Exportable,
    IntensityScale,
    NetworkRecipe,
    export,
    moved,
    scaled_batch,
)
from livetrain.denoising._denoiser import Denoiser, ModelConfig, denoised
from livetrain.denoising._network import SIZES
from livetrain.denoising._sampling import Batch, PatchSampler
from livetrain.denoising._scoring import score
from livetrain.recipes import (
    BUILT_IN_NETWORKS,
    Network,
    PredictSettings,
    Scores,
    TaskSettings,
    choose_device,
    name_of_network,
)

_LEARNING_RATE, _OWN_RATE = 8e-3, 1e-3
_VALIDATION_PATCHES = 32


class Denoising(NetworkRecipe):
    """Learns from each example's ``target``, or where there is none from its blind spots."""

    labels = output = "images"

    def with_network(self, network: Network) -> Self:
        if name_of_network(network) in BUILT_IN_NETWORKS:
            raise BadInput(
                f"The network {name_of_network(network)} is for segmentation. To denoise, choose "
                "no network, or one of your own."
            )
        return super().with_network(network)

    def make_task(self, examples: Sequence[Example], settings: TaskSettings) -> Task:
        if not examples:
            raise BadInput("There is nothing to train on. Give at least one noisy image.")
        with torch.device("cpu"):  # whatever the user's default is
            model = settings.resumed or self._new_model(examples, settings)
        _check_images(model, [*examples, *settings.validation])
        model.to(choose_device(settings.device)).train()
        data, validate = PatchSampler(examples, model.config, settings.seed, settings.rank), None
        if settings.validation:
            batch = PatchSampler(settings.validation, model.config, 0).batch(_VALIDATION_PATCHES)
            validate = partial(_validate, batch)
        rate = _OWN_RATE if model.config.network else _LEARNING_RATE
        optimizer = torch.optim.AdamW(model.trained_weights, rate, fused=True)
        step = partial(_step, model, optimizer, data, settings.rank.size if settings.rank else 1)
        return Task(model, optimizer, data, step, predict, validate, state={"patches": data})

    def set_examples(self, task: Task, examples: Sequence[Example]) -> None:
        _check_images(cast(Denoiser, task.model), examples)
        cast(PatchSampler, task.data).set_examples(examples)

    def model_for(self, weights: Mapping[str, Any]) -> Denoiser:
        config = ModelConfig.from_stored(weights["_extra_state"])
        if not config.is_sensible:
            raise ValueError(f"these settings are out of range: {config}")
        if self.network and not config.network:
            raise ValueError("they are of the built-in network")
        return Denoiser(config, network=self.network)

    def predict(
        self, model: Denoiser, image: Stack, settings: PredictSettings
    ) -> AbstractContextManager[Any]:
        return denoised(model, as_volume(image) if model.config.ndim == 3 else image, settings)

    def why_unusual(self, model: Denoiser, image: Stack) -> str:
        return model.config.scaled(image).why_unusual

    def describe(self, model: Denoiser) -> str:
        return "it learns to remove noise"

    def score(self, model: Denoiser, labelled: Iterable[tuple[Stack, Stack]]) -> Scores:
        return score(model, labelled)

    def export(self, model: Denoiser, kind: str, out: Path, name: str) -> list[str]:
        config = model.config
        exportable = Exportable(
            module=_OnRawPixels(model),
            task="denoising",
            network=config.network or "of the denoiser",
            channels=config.channels,
            maps=[f"channel_{number + 1}" for number in range(config.channels)],
            channel_names=config.channel_names,
            **model.geometry._asdict(),
        )
        export(exportable, kind, out, name)
        return exportable.maps

    def _new_model(self, examples: Sequence[Example], settings: TaskSettings) -> Denoiser:
        if (earlier := settings.start_from) is not None:
            if not isinstance(earlier, Denoiser):
                raise BadInput("The earlier run is not a denoiser. Choose another, or none.")
            model = earlier.copy_to_fine_tune()
            config = replace(model.config, channels=examples[0].image.channels)
            model.config = _with_scale(config, examples)
            return model
        if settings.size not in SIZES:
            raise BadInput(f"The size {settings.size!r} is unknown. Use one of {list(SIZES)}.")
        first = examples[0]
        config = ModelConfig(ndim=first.ndim, channels=first.image.channels, size=settings.size)
        config = _with_scale(config, examples)
        config = config.with_network(self.network) if self.network else config
        return Denoiser(config, settings.seed, self.network)


def predict(model: Denoiser, image: ArrayLike) -> NDArray[np.float32]:
    """Return an image with less noise, in its own shape and scale.

    The image is a plane or a volume, as the model was trained on, with any channels first. The
    model must be in eval mode. ``worker.preview(image)`` does the same on a snapshot.
    """
    stack = Stack.of(image, model.config.ndim)
    with denoised(model, stack, PredictSettings()) as result:
        return result[whole(result.shape)].reshape(stack.pixels.shape)


class _OnRawPixels(nn.Module):
    def __init__(self, model: Denoiser) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor) -> Tensor:
        x, missing, low, high = scaled_batch(image, self.model.config.intensity, by_channel=True)
        found = low + (self.model(x) + 1) * (high - low) / 2
        return torch.where(missing, torch.where(image == 0, image, torch.nan), found)


def _with_scale(config: ModelConfig, examples: Sequence[Example]) -> ModelConfig:
    def in_order(image: Stack) -> Stack:
        has_all = None not in find_channels(names, image.picked_names)
        return with_named_channels(image, names) if has_all else image

    names = examples[0].image.picked_names[: config.channels]
    ordered = [replace(each, image=in_order(each.image)) for each in examples]
    scale = IntensityScale.fit(ordered, config.channels, may_be_colour=False)
    return replace(config, intensity=scale, channel_names=names)


def _loss(model: Denoiser, batch: Batch) -> Tensor:
    inputs, targets, weights = (moved(each, model.device) for each in batch)
    return (weights * (model(inputs) - targets).square()).sum() / weights.sum().clamp(1)


def _step(
    model: Denoiser, optimizer: torch.optim.Optimizer, data: PatchSampler, ranks: int, batch: Batch
) -> Tensor:
    loss = _loss(model, batch)
    offer_samples(partial(_samples, batch))
    optimizer.zero_grad()
    loss.backward()
    model.learn(optimizer, ranks, data.steps)
    return loss


def _samples(batch: Batch, step: int) -> list[Sample]:
    blank = partial(Sample, index=None, loss=None, output=None, step=step)
    return [blank(input=x, target=y) for x, y in zip(batch.inputs, batch.targets, strict=True)]


@torch.no_grad()
def _validate(batch: Batch, model: Denoiser) -> dict[str, Tensor | float]:
    return {"loss": _loss(model, batch)}


def _check_images(model: Denoiser, examples: Sequence[Example]) -> None:
    for example in examples:
        example.check_ndim(model.config.ndim)
