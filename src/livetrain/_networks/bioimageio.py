"""The package that bioimage.io asks for: a zip with a description of the model."""

import hashlib
import json
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from livetrain._io.outputs import BLANK_CHECKSUM
from livetrain._networks.exportable import Exportable

# Written by hand, because bioimageio.spec writes only its own, latest format version, which
# the programs that load such packages take months to catch up with.
_FORMAT_VERSION = "0.5.7"


def write_package(path: Path, model: Exportable, name: str, files: Mapping[str, bytes]) -> None:
    """Pack ``weights.pt``, ``input.npy`` and ``output.npy`` with their description."""
    summary = f"A {model.ndim}D network for {model.task}, trained with livetrain."
    readme = (
        f"# {name}\n\n{summary} Its output has the channels {', '.join(model.maps)}.\n\n"
        "## Validation\n\nNone is included: check the model on your own images.\n"
    )

    def file(name: str) -> dict[str, str]:
        return {"source": name, "sha256": hashlib.sha256(files[name]).hexdigest()}

    image, output = _tensors(model)
    version = torch.__version__.split("+")[0]
    description = {
        "type": "model",
        "format_version": _FORMAT_VERSION,
        "name": f"livetrain {re.sub(r'[^A-Za-z0-9 ()_-]+', '_', name)}"[:64].strip(),
        "description": summary,
        "documentation": "README.md",
        "tags": ["livetrain", model.task.replace(" ", "-"), f"{model.ndim}d"],
        "inputs": [image | {"test_tensor": file("input.npy")}],
        "outputs": [output | {"test_tensor": file("output.npy")}],
        "weights": {"torchscript": file("weights.pt") | {"pytorch_version": version}},
    }
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as package:
        package.writestr("rdf.yaml", json.dumps(description, indent=2))  # JSON is YAML
        package.comment = BLANK_CHECKSUM.encode()
        package.writestr("README.md", readme)
        for member, content in files.items():
            package.writestr(member, content)


def _tensors(model: Exportable) -> tuple[dict[str, Any], dict[str, Any]]:
    space = "zyx"[-model.ndim :]
    names = model.channel_names if len(set(model.channel_names) - {""}) == model.channels else ()
    channels = list(names) or [f"channel_{number + 1}" for number in range(model.channels)]
    sizes = model.pixel_size or [0] * model.ndim
    inputs, outputs = (
        [{"type": "batch"}, {"type": "channel", "channel_names": names}]
        for names in (channels, model.maps)
    )
    for axis, step, reach, microns in zip(space, model.grid, model.reach, sizes, strict=True):
        calibration = {"scale": microns, "unit": "micrometer"} if microns else {}
        halo = -(-reach // step) * step  # so that padding by it does not shift the pooling
        size = {"min": (2 * halo // step + 1) * step, "step": step}
        inputs.append({"type": "space", "id": axis, "size": size, **calibration})
        same = {"tensor_id": "image", "axis_id": axis}
        outputs.append({"type": "space", "id": axis, "size": same, "halo": halo, **calibration})
    return {"id": "image", "axes": inputs}, {"id": "maps", "axes": outputs}
