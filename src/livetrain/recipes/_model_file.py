"""A model as one file: safetensors with JSON in its metadata. docs/runs.md has the format."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from livetrain._control import BadInput
from livetrain._io.outputs import BLANK_CHECKSUM, has_own_checksum, writing_output

FORMAT = 2
_KEY = "livetrain model"
# safetensors sorts tensors by type and then by name, so as booleans with this name it comes last.
_CHECKSUM = "~checksum"


def write(
    path: Path, description: Mapping[str, Any], weights: Mapping[str, Any], *, overwrite: bool
) -> None:
    """Write a state dict with JSON data. Without ``overwrite``, only the same file is replaced."""
    import torch
    from safetensors.torch import save

    tensors = {
        name: value.detach().to("cpu", copy=True).contiguous()
        for name, value in weights.items()
        if isinstance(value, torch.Tensor)
    }
    extra = {name: value for name, value in weights.items() if name not in tensors}
    try:
        text = json.dumps({"format": FORMAT, **description, "extra_state": extra})
    except TypeError as error:
        raise BadInput(
            f"A model file holds only tensors and JSON data, and this model has more ({error}). "
            "Share its run folder instead."
        ) from error
    tensors[_CHECKSUM] = torch.frombuffer(bytearray(BLANK_CHECKSUM.encode()), dtype=torch.bool)
    content = save(tensors, {_KEY: text})
    with writing_output(path, overwrite=overwrite) as partial:
        # Unlike other outputs, a model file may be all that is left of a run.
        if not overwrite and os.path.lexists(path) and not _holds(path, content):
            raise BadInput(
                f"The model would overwrite {path}, which holds something else. It is kept. Move "
                "it away, or choose another name."
            )
        partial.write_bytes(content)


def read(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the JSON data and the state dict. No code from the file is run."""
    try:
        with safe_open(path, "pt") as file:
            description = _description(path, file.metadata() or {})
            if not has_own_checksum(path):
                raise damaged(path, "its checksum is wrong")
            # Copies, because the tensors are views of the file, which may be replaced later.
            names = (name for name in file.keys() if name != _CHECKSUM)  # noqa: SIM118
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except (SafetensorError, RuntimeError, UnicodeError) as error:
        raise BadInput(
            f"{path} is not a livetrain model file, or was copied only in part ({error!s:.200}). "
            "Give a model file or a run folder, or get the file again."
        ) from error
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error}. Check its permissions.") from error
    return description, description["extra_state"] | tensors


def damaged(path: Path, cause: str) -> BadInput:
    return BadInput(
        f"The model file {path} is damaged: {cause}. Get it again, or save it again from its run."
    )


def _description(path: Path, metadata: Mapping[str, str]) -> dict[str, Any]:
    if _KEY not in metadata:
        raise BadInput(
            f"{path} holds weights, but is not a livetrain model file. Give a run folder, or a "
            "model that livetrain has saved, which ends in .livetrain."
        )
    try:
        description = json.loads(metadata[_KEY])
    except (ValueError, RecursionError) as error:
        raise damaged(path, "its description is not JSON") from error
    number = description.get("format") if isinstance(description, dict) else None
    if type(number) is not int or number < 1:
        raise damaged(path, "it has no format number")
    if number > FORMAT:
        raise BadInput(
            f"{path} is a model file of format {number}, from a newer livetrain; this one reads "
            f"up to format {FORMAT}. Upgrade livetrain to open it."
        )
    if not isinstance(description.get("extra_state"), dict):
        raise damaged(path, "extra_state is missing")
    return description


def _holds(path: Path, content: bytes) -> bool:
    is_as_long = path.is_file() and path.stat().st_size == len(content)
    return is_as_long and path.read_bytes().startswith(content[: -len(BLANK_CHECKSUM)])
