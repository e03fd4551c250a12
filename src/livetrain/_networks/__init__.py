"""Making a user's own network fit for patches and tiles."""

from livetrain._networks.building import build_network, describe_error, seeded
from livetrain._networks.probing import Geometry, probe

__all__ = ["Geometry", "build_network", "describe_error", "probe", "seeded"]
