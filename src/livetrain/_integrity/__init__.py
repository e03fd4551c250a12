"""The checks, the tracer and the reports. Knows torch, but not the worker."""

from livetrain._integrity.dispatch import ThreadMode
from livetrain._integrity.guard import Guard, NoGuard
from livetrain._integrity.nonfinite import IN_GRADIENTS
from livetrain._integrity.sites import Trail, listing, trail_here
from livetrain._integrity.tensors import (
    Weights,
    differing,
    is_finite,
    same_bits,
    tensors_of,
    weights_of,
)
from livetrain._integrity.watching import watch

__all__ = [
    "IN_GRADIENTS",
    "Guard",
    "NoGuard",
    "ThreadMode",
    "Trail",
    "Weights",
    "differing",
    "is_finite",
    "listing",
    "same_bits",
    "tensors_of",
    "trail_here",
    "watch",
    "weights_of",
]
