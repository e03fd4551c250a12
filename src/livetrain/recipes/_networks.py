"""The networks that a recipe may be given. Listing them imports none of them."""

import inspect
from collections.abc import Callable
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING

from livetrain._control import BadInput, Remedy, Setting

if TYPE_CHECKING:
    from torch import nn

BuildNetwork = Callable[[int, int, int], "nn.Module"]
"""``build(channels, outputs, ndim)``, which returns a new network."""
Network = str | BuildNetwork
"""Such a function, or a name. A name is only ever looked up among the installed packages."""

BUILT_IN_NETWORKS = {"unet": "U-Net", "dinov2": "U-Net with DINOv2"}
_GROUP = "livetrain.networks"
_WITH_FOLDER = "dinov2:"


@cache
def list_networks() -> dict[str, str]:
    """Return the titles of the networks, by the name that ``--network`` takes."""
    installed = sorted(entry_points(group=_GROUP).names - BUILT_IN_NETWORKS.keys())
    return BUILT_IN_NETWORKS | {name: name for name in installed}


def weights_folder_of(network: Network | None) -> str:
    """Return the folder in ``dinov2:FOLDER``, and for any other network nothing."""
    is_named = isinstance(network, str) and network.startswith(_WITH_FOLDER)
    return str(network).removeprefix(_WITH_FOLDER) if is_named else ""


def find_network(network: Network) -> BuildNetwork:
    """Return the function that builds a network of the user's own."""
    if not isinstance(network, str):
        return network
    for point in entry_points(group=_GROUP, name=network):
        try:
            return point.load()
        except Exception as error:  # another package may raise anything
            raise BadInput(
                f"The network {network!r} is installed, but cannot be imported: {error!r}. "
                "Install its package again."
            ) from error
    if ":" in network:
        raise BadInput(
            f"This model needs the network {network!r}, and livetrain imports no file by itself.",
            Remedy(
                "To name the function that builds it, {}.",
                Setting.NETWORK_FUNCTION,
                otherwise="Install it as a package.",
            ),
        )
    raise BadInput(
        f"The network {network!r} is unknown. Use one of {list(list_networks())}, or install the "
        "package that has it.",
        Remedy("For one of your own, {}.", Setting.NETWORK_FUNCTION),
    )


def name_of_network(network: Network) -> str:
    """Return a network's name with no folder, or for a function ``FILE.py:FUNCTION``."""
    if isinstance(network, str):
        return "dinov2" if network.startswith(_WITH_FOLDER) else network
    file = Path(getattr(inspect.getmodule(network), "__file__", None) or "").name
    return f"{file}:{getattr(network, '__name__', type(network).__name__)}"
