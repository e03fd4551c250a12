"""A model for other programs: as ONNX, or as a bioimage.io package."""

import copy
import io
import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional

from livetrain._control import BadInput
from livetrain._imaging.normalising import LIMIT, PERCENTILES
from livetrain._imaging.outputs import BLANK_CHECKSUM, writing_output
from livetrain.segmentation._exports.bioimageio import write_package
from livetrain.segmentation._networks.base import enlarged
from livetrain.segmentation._networks.segmenter import Segmenter

Activate = Callable[[Tensor], Tensor]


def export(
    model: Segmenter, activate: Activate, maps: list[str], kind: str, out: Path, name: str
) -> None:
    """Write a model that takes raw pixels, and gives the maps with these names. Blocks."""
    if kind == "onnx" and not find_spec("onnxscript"):
        raise BadInput("This needs livetrain's `onnx` extra: pip install onnx onnxscript")
    model = copy.deepcopy(model).cpu().eval().requires_grad_(False)
    with writing_output(out) as partial, _quiet():
        network = ExportedModel(model, activate, normalises=kind == "onnx").eval()
        try:
            if kind == "onnx":
                _write_onnx(network, model, maps, partial)
            else:
                _write_package(network, model, maps, partial, name)
        except RuntimeError as error:
            raise BadInput(
                f"torch cannot export the network {model.config.network} ({error!s:.500}). Try "
                "another format."
            ) from error


class ExportedModel(nn.Module):
    """All that prediction does up to the maps, in torch alone, for images of any size."""

    def __init__(self, model: Segmenter, activate: Activate, *, normalises: bool) -> None:
        super().__init__()
        self.network, self._activate = model.average, activate
        self._config, self._outputs, self._normalises = model.config, model.outputs, normalises

    def forward(self, image: Tensor) -> Tensor:
        config, sides = self._config, image.shape[2:]
        x = _normalised(image) if self._normalises else image
        steps = (step * n for step, n in zip(self.network.grid, config.bins, strict=True))
        rests = [(n + step - 1) // step * step - n for n, step in zip(sides, steps, strict=True)]
        x = functional.pad(x, [n for rest in rests[::-1] for n in (0, rest)], "replicate")
        pool: Any = functional.avg_pool2d if config.ndim == 2 else functional.avg_pool3d
        maps = self.network(pool(x, config.bins) if config.binning > 1 else x, self._outputs)
        maps = enlarged(maps, config.bins)[tuple(map(slice, (None, None, *sides)))]
        return self._activate(maps)


def _normalised(image: Tensor) -> Tensor:
    """Do as `Normaliser` does. ONNX has no percentile, but it can sort."""
    ordered = image.flatten(2).sort(dim=2).values
    last = torch.ones_like(ordered[0, 0], dtype=torch.int64).sum() - 1
    places = last * torch.tensor(PERCENTILES, dtype=torch.float64) / 100
    below, above = (ordered.index_select(2, at.long()) for at in (places.floor(), places.ceil()))
    ends = below + (above - below) * (places - places.floor()).float()
    extremes = torch.cat([ordered[..., :1], ordered[..., -1:]], dim=2)
    ends = torch.where(ends[..., 1:] > ends[..., :1], ends, extremes)
    low, high = (ends[(..., n, *[None] * (image.ndim - 2))] for n in (0, 1))
    half = torch.where(high > low, (high - low) / 2, torch.ones_like(low))
    return ((image - (low + high) / 2) / half).clamp(-LIMIT, LIMIT)


def _sample(model: Segmenter, batch: int) -> Tensor:
    """Return smooth noise to trace and test on. The user's images may be private."""
    config = model.config
    grid, reach = np.array([model.average.grid, model.average.reach])
    shape = batch, config.channels, *((2 * reach // grid + 3) * grid * config.bins)
    noise = np.random.default_rng(0).uniform(0, 255, shape)
    return torch.tensor(ndimage.gaussian_filter(noise, [0, 0, *[2] * config.ndim])).float()


def _write_onnx(network: nn.Module, model: Segmenter, maps: list[str], path: Path) -> None:
    sample = _sample(model, 2)
    names = {0: "batch", **dict(enumerate("zyx"[-model.config.ndim :], 2))}
    program = torch.onnx.export(
        network,
        (functional.pad(sample, [0, 1] * model.config.ndim),),
        input_names=["image"],
        output_names=["maps"],
        dynamic_shapes=[names],
        verbose=False,
    )
    assert program
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.metadata_props["channels"] = json.dumps(maps)
    program.model.metadata_props["made by"] = "livetrain export"
    program.model.metadata_props["sha256"] = BLANK_CHECKSUM  # the last in the file
    path.write_bytes(program.model_proto.SerializeToString())


def _write_package(
    network: nn.Module, model: Segmenter, maps: list[str], path: Path, name: str
) -> None:
    sample = _sample(model, 1)
    members = {name: io.BytesIO() for name in ("weights.pt", "input.npy", "output.npy")}
    torch.jit.save(torch.jit.trace(network, sample), members["weights.pt"])
    np.save(members["input.npy"], sample.numpy())
    np.save(members["output.npy"], network(_normalised(sample)).numpy())
    contents = {member: buffer.getvalue() for member, buffer in members.items()}
    write_package(path, model, name, maps, contents)


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the exporters' remarks on their own workings, which napari would pop up."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
