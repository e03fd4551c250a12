"""Finding out by trial which sizes a network takes, and how far it sees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from livetrain._control import BadInput
from livetrain._networks.building import describe_error

_SIDES = {2: (64, 96, 112, 128, 160, 256), 3: (32, 48, 64)}
_FURTHEST = {2: 128, 3: 32}
# A network that takes any size still pools, so its tiles agree only if they start alike.
_ALIGNED = {2: (16, 16), 3: (4, 8, 8)}


class Geometry(NamedTuple):
    """An input's sides are multiples of ``grid``. A tile needs a margin of ``reach``."""

    grid: Sequence[int]
    reach: Sequence[int]

    def is_sensible(self, ndim: int) -> bool:
        sides = *self.grid, *self.reach
        are_small = all(isinstance(n, int) and 0 <= n <= max(_SIDES[ndim]) for n in sides)
        return len(self.grid) == len(self.reach) == ndim and are_small and min(self.grid) > 0


@torch.no_grad()
def probe(module: nn.Module, channels: int, outputs: int, ndim: int) -> Geometry:
    """Try a network out, which spoils it. Raise `BadInput` if its output has the wrong shape."""
    trial = _Trial(module.eval(), channels, outputs)
    cubes = [[side] * ndim for side in _SIDES[ndim]]
    grid = next((list(cube) for cube in cubes if not trial.problem(cube)), None)
    if not grid:
        raise BadInput(trial.problem(cubes[0]))
    for axis in range(ndim):
        grid[axis] = trial.smallest_step(grid, axis)
    grid = [n if n % step == 0 else step for step, n in zip(grid, _ALIGNED[ndim], strict=True)]
    reach = [trial.reach(grid, axis) for axis in range(ndim)]
    module.train()
    if problem := trial.problem([2 * step for step in grid]):
        raise BadInput(f"In training mode: {problem}")
    return Geometry(grid, reach)


@dataclass
class _Trial:
    module: nn.Module
    channels: int
    outputs: int

    def problem(self, sides: Sequence[int]) -> str:
        """Say what is wrong with the output for this size, if anything."""
        given, wanted = (1, self.channels, *sides), (1, self.outputs, *sides)
        try:
            output = self.module(torch.zeros(given))
        except Exception as error:
            got = f"raises {describe_error(error)}"
        else:
            is_tensor = isinstance(output, Tensor)
            if is_tensor and output.shape == wanted:
                return ""
            got = f"gives the shape {tuple(output.shape)}" if is_tensor else f"gives {type(output)}"
        return (
            f"For an input of the shape {given}, the network {got}. It must give one tensor of "
            f"the shape {wanted}: `outputs` channels, as large as the input."
        )

    def smallest_step(self, sides: Sequence[int], axis: int) -> int:
        for step in (n for n in range(1, sides[axis] + 1) if sides[axis] % n == 0):
            problems = (self.problem(_with(sides, axis, n * step)) for n in (1, 2, 3))
            if not (problem := next(filter(None, problems), "")):
                return step
        raise BadInput(f"The network must take images of many sizes. {problem}")

    def reach(self, grid: Sequence[int], axis: int) -> int:
        """Return how far a NaN spreads from one cell of the grid."""
        step, furthest = grid[axis], _FURTHEST[len(grid)]
        start = -(-furthest // step) * step
        image = torch.zeros(1, self.channels, *_with(grid, axis, 2 * start + step))
        image.narrow(2 + axis, start, step).fill_(torch.nan)
        try:
            places = self.module(image).isnan().nonzero()[:, 2 + axis]
            spread = max(start - places.min(), places.max() - (start + step - 1))
        except Exception:  # it refuses NaN, or removes it
            return furthest
        return min(max(0, int(spread)), furthest)


def _with(sides: Sequence[int], axis: int, side: int) -> list[int]:
    return [side if index == axis else n for index, n in enumerate(sides)]
