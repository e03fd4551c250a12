"""Where the recipe runs, and the fast paths there."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from livetrain._control import BadInput

MOST_THREADS = 4  # the network is too small to keep more of them busy


def choose_device(name: str | None) -> torch.device:
    """Return the named device, checked; or else CUDA, MPS or the CPU."""
    if name is None:
        found = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
        name = next((name for name, there in found.items() if there), "cpu")
    try:
        probe = torch.zeros(1, device=name)
        probe.cpu()
        return probe.device
    except (AssertionError, ImportError, RuntimeError) as error:
        raise BadInput(
            f"The device {name!r} cannot be used here: {str(error).splitlines()[0][:200]}. "
            "Use 'cpu', or leave the choice to livetrain."
        ) from error


def moved(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor to a device; to CUDA from pinned memory, so that the step need not wait."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def mixed_precision(device: torch.device) -> AbstractContextManager[Any]:
    """Train in bfloat16 where the hardware has it. It needs no loss scaling."""
    if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.autocast("cuda", torch.bfloat16)
    return nullcontext()
