"""Running a network on an image of any size. Which sizes it takes is found out by trial."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._io.regions import Box, around, cover, shape_of, whole, within
from livetrain.plugin._own_model.outputs import maps_in

Maps = dict[str, NDArray[Any]]

MARGIN = {2: (64, 64), 3: (16, 32, 32)}
_TILE = {2: (1024, 1024), 3: (64, 192, 192)}
_GRIDS = 1, 8, 16, 32, 64
_FIXED_SIDES = {2: (32, 64, 96, 128, 224, 256, 384, 512), 3: (32, 48, 64, 96, 128)}


class _Sizes(NamedTuple):
    """An input's sides are multiples of ``grid``; with ``is_fixed`` they are just that."""

    grid: int
    is_fixed: bool = False


class Tiler:
    """Remembers the sizes that have worked. One thread at a time."""

    def __init__(self) -> None:
        self._sizes, self._is_strided = _Sizes(1), False

    def run(self, network: Callable[[Any], Any], x: Any, core: Box, *, may_cut: bool) -> Maps:
        """Return the maps of a box of ``x``, which is a tensor with two axes before the image's.

        Without ``may_cut`` the network gets all of it at once, as one that numbers objects needs.
        """
        first_error = None
        for sizes in dict.fromkeys(chain([self._sizes], _candidates(len(core), may_cut=may_cut))):
            try:
                maps = _in_tiles(partial(self._maps, network), x, core, sizes, may_cut=may_cut)
            except Exception as error:
                first_error = first_error or error
            else:
                self._sizes = sizes
                return maps
        assert first_error
        raise first_error

    def _maps(self, network: Callable[[Any], Any], x: Any, sides: tuple[int, ...]) -> Maps:
        output = network(_padded(x, sides))
        with suppress(BadInput):
            return maps_in(output, sides, enlarges=self._is_strided)
        maps = maps_in(output, sides)
        # One that loses a rim also returns just half of some square, but not of a longer image.
        longer = (*sides[:-1], sides[-1] + _GRIDS[-1])
        try:
            output = network(_padded(x, longer))
        except Exception:  # it takes one size only
            return maps
        maps_in(output, longer)
        self._is_strided = True
        return maps


def _candidates(ndim: int, *, may_cut: bool) -> Iterator[_Sizes]:
    yield from map(_Sizes, _GRIDS)
    yield from (_Sizes(side, is_fixed=True) for side in _FIXED_SIDES[ndim] if may_cut)


def _in_tiles(
    maps_of: Callable[..., Maps], x: Any, core: Box, sizes: _Sizes, *, may_cut: bool
) -> Maps:
    ndim, extent, whole_maps = len(core), x.shape[2:], Maps()
    margin: Sequence[int] = MARGIN[ndim] if may_cut else extent
    size: Sequence[int] = _TILE[ndim] if may_cut else extent
    grid = [max(sizes.grid, _GRIDS[2])] * ndim  # tiles agree only if they are pooled alike
    if sizes.is_fixed:
        margin, size, grid = [sizes.grid // 8] * ndim, [sizes.grid * 3 // 4] * ndim, []
    for part in cover(core, size):
        source, inner, _ = around(part, extent, margin, grid)
        sides = [-(-side // sizes.grid) * sizes.grid for side in shape_of(source)]
        for name, maps in maps_of(x[:, :, *source], tuple(sides)).items():
            if name not in whole_maps:
                whole_maps[name] = np.zeros((len(maps), *shape_of(core)), maps.dtype)
            whole_maps[name][:, *within(part, core)] = maps[whole([len(maps)]) + inner]
    return whole_maps


def _padded(x: Any, sides: Sequence[int]) -> Any:
    """Repeat the last pixels. It is always a copy, because a network may change its input."""
    for axis, side in enumerate(sides, 2):
        if side > x.shape[axis]:
            x = x[(slice(None),) * axis + (np.arange(side).clip(max=x.shape[axis] - 1),)]
    return x.contiguous().clone()
