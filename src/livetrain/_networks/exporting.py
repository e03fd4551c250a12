"""A model for other programs: as ONNX, or as a bioimage.io package."""

import copy
import io
import json
import logging
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional

from livetrain._control import BadInput
from livetrain._io.outputs import BLANK_CHECKSUM, writing_output
from livetrain._networks.bioimageio import write_package
from livetrain._networks.exportable import Exportable


def export(model: Exportable, kind: str, out: Path, name: str) -> None:
    """Write a model that takes raw pixels. Blocks."""
    if kind == "onnx" and not find_spec("onnxscript"):
        raise BadInput("This needs livetrain's `onnx` extra: pip install onnx onnxscript")
    model = copy.deepcopy(model)
    model.module.cpu().eval().requires_grad_(False)
    with writing_output(out) as partial, _quiet():
        try:
            if kind == "onnx":
                _write_onnx(model, partial)
            else:
                _write_package(model, partial, name)
        except RuntimeError as error:
            raise BadInput(
                f"torch cannot export the network {model.network} ({error!s:.500}). Try another "
                "format."
            ) from error


def _sample(model: Exportable, batch: int) -> Tensor:
    """Return smooth noise to trace and test on. The user's images may be private."""
    grid, reach = np.array([model.grid, model.reach])
    shape = batch, model.channels, *((2 * reach // grid + 3) * grid)
    noise = np.random.default_rng(0).uniform(0, 255, shape)
    return torch.tensor(ndimage.gaussian_filter(noise, [0, 0, *[2] * model.ndim])).float()


def _write_onnx(model: Exportable, path: Path) -> None:
    sample = _sample(model, 2)
    names = {0: "batch", **dict(enumerate("zyx"[-model.ndim :], 2))}
    program = torch.onnx.export(
        model.module,
        (functional.pad(sample, [0, 1] * model.ndim),),
        input_names=["image"],
        output_names=["maps"],
        dynamic_shapes=[names],
        verbose=False,
    )
    assert program
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.metadata_props["channels"] = json.dumps(model.maps)
    program.model.metadata_props["input channels"] = json.dumps(list(model.channel_names))
    program.model.metadata_props["pixel size in micrometres"] = json.dumps(list(model.pixel_size))
    program.model.metadata_props["made by"] = "livetrain export"
    program.model.metadata_props["sha256"] = BLANK_CHECKSUM  # the last in the file
    path.write_bytes(program.model_proto.SerializeToString())


def _write_package(model: Exportable, path: Path, name: str) -> None:
    sample = _sample(model, 1)
    members = {name: io.BytesIO() for name in ("input.npy", "output.npy")}
    np.save(members["input.npy"], sample.numpy())
    np.save(members["output.npy"], model.module(sample).numpy())
    contents = {member: buffer.getvalue() for member, buffer in members.items()}
    weights = _torchscript(model.module, sample)
    write_package(path, model, name, {"weights.pt": weights, **contents})


def _torchscript(module: nn.Module, sample: Tensor) -> bytes:
    """Trace a module, and leave out the stack traces, which have this machine's paths."""
    saved, cleaned = io.BytesIO(), io.BytesIO()
    torch.jit.save(torch.jit.trace(module, sample), saved)
    with zipfile.ZipFile(saved) as archive, zipfile.ZipFile(cleaned, "w") as kept:
        for member in archive.namelist():
            if not member.endswith(".debug_pkl"):
                kept.writestr(zipfile.ZipInfo(member), archive.read(member))
    return cleaned.getvalue()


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
