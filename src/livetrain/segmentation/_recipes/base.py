"""What the segmentation recipes share."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from livetrain import BadInput, EpochResult, Task
from livetrain._datasets.examples import Example
from livetrain._io.regions import whole
from livetrain._io.stack import Stack, as_volume
from livetrain._networks import Muon, NetworkRecipe, export, load_dinov2, place
from livetrain.recipes import (
    BUILT_IN_NETWORKS,
    Network,
    PredictSettings,
    TaskSettings,
    choose_device,
    find_recipe,
    name_of_network,
    weights_folder_of,
)
from livetrain.segmentation._inference.exporting import exportable
from livetrain.segmentation._inference.tiles import MapTiles, on_own_grid
from livetrain.segmentation._networks.base import geometry_of
from livetrain.segmentation._networks.config import (
    ANISOTROPY_LIMITS,
    REVISION,
    WIDTHS,
    ModelConfig,
)
from livetrain.segmentation._networks.inputs import (
    ExampleInput,
    ModelInput,
    for_fine_tuning,
    input_of,
    with_new_scale,
)
from livetrain.segmentation._networks.pretrained import PretrainedStart
from livetrain.segmentation._networks.segmenter import Segmenter, check_class_count
from livetrain.segmentation._training.objective import Objective
from livetrain.segmentation._training.sampling import PatchSampler
from livetrain.segmentation._training.step import Validation, step

LEARNING_RATE = 5e-3
_FINE_TUNING_RATE = 3e-3
_PRETRAINED_RATE, _CORRECTING_RATE = 1.5e-3, 5e-4
_OWN_RATE = 2e-3


class SegmentationRecipe(NetworkRecipe, Objective):
    """Trains a `Segmenter` on patches, and predicts by the tile.

    A subclass is the `Objective` of its training, and says what the network's maps mean.
    """

    kind: str

    @abstractmethod
    def check_labels(self, values: set[int]) -> None:
        """Raise if nothing can be learnt from labels with these values."""

    @abstractmethod
    def map_names(self, model: Segmenter) -> list[str]: ...

    @abstractmethod
    def activate(self, maps: Tensor) -> Tensor:
        """Turn a batch of maps into what an exported model gives."""

    @abstractmethod
    def certainty(self, maps: Tensor) -> Tensor:
        """Return how sure the network is of each pixel of one tile, from 0 to 1."""

    @abstractmethod
    def label_tiles(self, tiles: MapTiles) -> Any: ...

    def measure(
        self, examples: Sequence[Example], config: ModelConfig, anisotropy: float | None
    ) -> dict[str, Any]:
        """Return the fields of a new `ModelConfig` that depend on the labels."""
        return {"anisotropy": anisotropy or 1.0}

    def on_epoch(
        self, model: Segmenter, data: PatchSampler
    ) -> Callable[[EpochResult], None] | None:
        return None

    def for_model(self, config: ModelConfig) -> "SegmentationRecipe":
        """Return the recipe that a stored model was trained with."""
        if config.kind == "instance" and config.object_revision == 1:
            name = f"objects_from_{'strokes' if config.sparse else 'masks'}:EarlierObjects"
        elif config.intensity or config.kind == "instance":
            return self
        else:
            name = "classes:EarlierClasses"
        earlier = resolve_name(f"livetrain._migrations.{name}")(config.sparse)
        return earlier.with_network(self.network) if self.network else earlier

    def to_fine_tune(self, model: Segmenter) -> Segmenter:
        """Return a copy of one of its models, for today's recipe to go on with."""
        return model.copy_to_fine_tune()

    def carried_over(
        self, model: Segmenter, earlier: ModelConfig, examples: Sequence[Example]
    ) -> ModelConfig:
        """Return the settings with which such a copy starts on these examples."""
        return model.config

    def build(self, config: ModelConfig, classes: list[int], seed: int = 0) -> Segmenter:
        generator = torch.Generator().manual_seed(seed)
        with torch.device("cpu"):  # whatever the user's default is
            return Segmenter(config, classes, generator, self.shape_maps(config), self.network)

    def first_model(self, config: ModelConfig, examples: Sequence[Example], seed: int) -> Segmenter:
        return self.build(config, self.classes_in(examples), seed)

    def with_network(self, network: Network) -> Self:
        recipe = super().with_network(network)
        recipe.takes_volumes = name_of_network(network) != "dinov2"
        return recipe

    def make_task(self, examples: Sequence[Example], settings: TaskSettings) -> Task:
        if settings.resumed and (own := self.for_model(settings.resumed.config)) is not self:
            return own.make_task(examples, settings)
        self._check_values(examples)
        model, rank = settings.resumed, settings.rank
        if model is None:
            model = self._new_model(examples, settings)
        self.new_labels(model, examples)
        _check_images(model, [*examples, *settings.validation])
        place(model.train(), choose_device(settings.device))
        data = PatchSampler(self, model, examples, settings.seed, rank)
        scorable = [e for e in settings.validation if any(e.values) or not self.sparse]
        validate = Validation(self, model, scorable) if scorable else None
        optimizer = _optimizer(model, _rate_for(model.config, settings.start_from))
        teacher, start = self.teacher_for(model), PretrainedStart(model.config, model.device)
        ranks = rank.size if rank else 1
        one_step = partial(step, self, model, optimizer, data, teacher, start, ranks)
        predict = self.predict_array
        on_epoch = self.on_epoch(model, data)
        return Task(
            model, optimizer, data, one_step, predict, validate, on_epoch, {"patches": data}
        )

    def set_examples(self, task: Task, examples: Sequence[Example]) -> None:
        if (own := self.for_model(cast(Segmenter, task.model).config)) is not self:
            return own.set_examples(task, examples)
        _check_images(cast(Segmenter, task.model), examples)
        return cast(PatchSampler, task.data).set_examples(examples)

    def new_labels(self, model: Segmenter, examples: Sequence[Example]) -> list[int]:
        self._check_values(examples)
        known = model.classes
        new = [value for value in self.classes_in(examples) if value not in known]
        check_class_count(len(known) + len(new))
        return new

    def class_values(self, model: Segmenter) -> list[int]:
        return list(model.classes) if self.output == "classes" else []

    def model_for(self, weights: Mapping[str, Any]) -> Segmenter:
        config = ModelConfig.from_stored(weights["_extra_state"])
        if not config.is_sensible:
            raise ValueError(f"these settings are out of range: {config}")
        if type(find_recipe(config.kind, config.sparse)) is not type(self):
            raise ValueError(f"they are of the {config.kind} task")
        self._check_network(config)
        model = self.for_model(config).build(config, weights["values"].tolist())
        model.backbone()  # a download, or its failure, should not wait for the first image
        return model

    @contextmanager
    def predict(self, model: Segmenter, image: Stack, settings: PredictSettings) -> Iterator[Any]:
        seen = ModelInput(model.config, as_volume(image) if model.config.ndim == 3 else image)
        own = self.for_model(model.config)

        @contextmanager
        def label(settings: PredictSettings) -> Iterator[Any]:
            with MapTiles(model, seen, settings, own.certainty) as tiles:
                yield own.label_tiles(tiles)

        with on_own_grid(label, seen, settings) if seen.is_rescaled else label(settings) as labels:
            yield labels

    def why_unusual(self, model: Segmenter, image: Stack) -> str:
        return ModelInput(model.config, image).why_unusual

    def predict_array(self, model: Segmenter, image: ArrayLike) -> Any:
        stack = Stack.of(image, model.config.ndim)
        with self.predict(model, stack, PredictSettings()) as labels:
            return labels[whole(stack.extent)]

    def describe(self, model: Segmenter) -> str:
        config, has_classes = model.config, self.output == "classes"
        text = f"the classes are {model.classes}" if has_classes else "it learns objects"
        if any(config.pixel_size[-1:]):
            text += f", at pixels of {config.pixel_size[-1]:.3g} µm"
        if config.ndim == 3:
            text += f", and slices are taken to be {config.anisotropy:.2g} pixels apart"
        return text

    def describe_input(self, model: Segmenter) -> str:
        sizes = model.config.pixel_size
        steps = [
            f"{size:.4g} µm along {a}" for a, size in zip("XYZ", sizes[::-1], strict=False) if size
        ]
        rescaling = f"Rescale images to pixels of {', '.join(steps)} first." * bool(steps)
        return f"{super().describe_input(model)} {rescaling}".strip()

    def export(self, model: Segmenter, kind: str, out: Path, name: str) -> list[str]:
        own = self.for_model(model.config)
        export(exportable(model, own.activate, maps := own.map_names(model)), kind, out, name)
        return maps

    def _check_values(self, examples: Sequence[Example]) -> None:
        values = {value for example in examples for value in example.values}
        if not values - {0}:
            raise BadInput(
                "There is nothing to train on: there are no strokes or masks. Paint a few strokes "
                "with label 1 on the background, and with label 2 on what you want to find."
            )
        self.check_labels(values)

    def _check_network(self, config: ModelConfig) -> None:
        """Refuse another network, unless both are the user's own, which may be renamed."""
        given = name_of_network(self.network or config.network)
        if given != config.network and (config.is_built_in or given in BUILT_IN_NETWORKS):
            raise BadInput(
                f"The model has the network {config.network}, and not {given}. Choose no network."
            )

    def _new_model(self, examples: Sequence[Example], settings: TaskSettings) -> Segmenter:
        if settings.size not in WIDTHS:
            raise BadInput(f"The size {settings.size!r} is unknown. Use one of {list(WIDTHS)}.")
        if settings.start_from is not None:
            return self._to_fine_tune(settings.start_from, examples)
        ndim = examples[0].ndim
        if ndim == 3 and not self.takes_volumes:
            raise BadInput(
                "DINOv2 takes planes, and not volumes. Take stacks slice by slice, or use the "
                "plain U-Net."
            )
        anisotropy = _anisotropy_of(examples) if ndim == 3 else 1.0
        config = ModelConfig(
            ndim=ndim,
            kind=self.kind,
            sparse=self.sparse,
            size=settings.size,
            revision=REVISION,
            **input_of(examples),
        )
        config = with_new_scale(config, examples)
        config = replace(config, **self.measure(examples, config, anisotropy))
        config = _with_network(config, self.network) if self.network else config
        return self.first_model(config, examples, settings.seed)

    def _to_fine_tune(self, earlier: Segmenter, examples: Sequence[Example]) -> Segmenter:
        if not isinstance(earlier, Segmenter):
            raise BadInput("The earlier run is not a segmentation. Choose another, or none.")
        config = earlier.config
        if type(recipe_of(earlier)) is not type(self):
            raise BadInput(
                f"The earlier run learnt the {config.kind} task. Choose the same, or start a new "
                "network."
            )
        self._check_network(config)
        if self.sparse and 0 in earlier.classes:
            raise BadInput(
                f"The earlier model has learnt the classes {earlier.classes[:12]} from masks, but "
                "in strokes 0 means unlabelled. Fine-tune it on masks, with any strokes on top of "
                "them, or start a new network."
            )
        for example in examples:
            example.check_ndim(config.ndim)
        model = self.for_model(config).to_fine_tune(earlier).train()
        model.config = for_fine_tuning(replace(model.config, sparse=self.sparse), examples)
        model.config = self.carried_over(model, config, examples)
        model.add_classes(self.classes_in(examples))
        return model


def recipe_of(model: Segmenter) -> SegmentationRecipe:
    return cast(SegmentationRecipe, find_recipe(model.config.kind, model.config.sparse))


def _rate_for(config: ModelConfig, earlier: Segmenter | None) -> float:
    """A few strokes on the same kind of images would soon undo what an earlier model has learnt."""
    if not config.mix:
        return LEARNING_RATE if earlier is None else _FINE_TUNING_RATE
    is_correcting = earlier is not None and config.sparse and earlier.config.mix == config.mix
    return _CORRECTING_RATE if is_correcting else _PRETRAINED_RATE


def _optimizer(model: Segmenter, rate: float) -> torch.optim.Optimizer:
    config, trained = model.config, model.trained_weights
    if config.uses_muon:
        return Muon(trained, rate)
    return torch.optim.AdamW(trained, rate if config.is_built_in else _OWN_RATE, fused=True)


def _with_network(config: ModelConfig, network: Network) -> ModelConfig:
    config = replace(config, network=name_of_network(network))
    if config.network == "dinov2":
        backbone = load_dinov2(weights_folder_of(network))
        return replace(config, context_width=backbone.width, backbone=backbone.digest)
    if config.is_built_in:
        return config
    return replace(config, **geometry_of(network, config.channels, config.ndim)._asdict())


def _anisotropy_of(examples: Sequence[Example]) -> float | None:
    """Return the median of the calibrated volumes, if there are any."""
    known = [(a, each.name) for each in examples if (a := each.image.anisotropy) is not None]
    if not known:
        return None
    median, (least, most) = float(np.median([a for a, _ in known])), ANISOTROPY_LIMITS
    if least <= median <= most:
        return median
    value, name = next((a, name) for a, name in known if not least <= a <= most)
    raise BadInput(
        f"By its calibration, the slices of {name} are {value:.3g} pixels apart, and the limits "
        f"are {least} and {most:,}. Correct its voxel size, or take stacks slice by slice."
    )


def _check_images(model: Segmenter, examples: Sequence[Example]) -> None:
    for example in examples:
        example.check_ndim(model.config.ndim)
        ExampleInput(model.config, example)
