"""Where a recipe runs."""

from typing import TYPE_CHECKING

from livetrain._control import BadInput

if TYPE_CHECKING:
    import torch


def choose_device(name: str | None) -> "torch.device":
    """Return the named device, checked; or else CUDA, MPS or the CPU."""
    import torch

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
