"""Keeping a preview layer at the latest weights, and at what the user is looking at."""

import math
import time
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from napari.layers import Image
from napari.utils import Colormap
from numpy.typing import NDArray

from livetrain._control import Preview
from livetrain._imaging.regions import Box, box_at, holds, padded, shape_of, start_of
from livetrain._imaging.scores import renumbered
from livetrain._jobs import TrainedModel, use_threads_here
from livetrain.plugin._layers import Pair, Picture
from livetrain.plugin._models import Model
from livetrain.plugin._overlays import Overlay, is_small, is_user_dragging
from livetrain.plugin._view import middle_of
from livetrain.recipes import PredictSettings

if TYPE_CHECKING:
    from livetrain.recipes import RecipeConfig as Recipe
    from livetrain.segmentation._networks.segmenter import Segmenter

_FIRST = {2: (96, 1024, 1024), 3: (96, 384, 384)}  # the most that the user has to wait for
_SLAB = 48
_REST = 2.0  # times a preview's own length, before the next one for newer weights alone
_LONGEST_REST = 3.0


@dataclass(frozen=True)
class Wish:
    """What to preview: ``first`` as soon as can be, and then ``all`` of this."""

    first: Box
    all: Box
    with_doubt: bool = False


@dataclass(frozen=True)
class _Request:
    future: Future[Preview]
    box: Box
    picture: Picture


class _Result(NamedTuple):
    labels: NDArray[Any]
    doubt: NDArray[np.uint8] | None
    seconds: float  # of work: a result may wait much longer to be shown


class Previews:
    """Previews one image. GUI thread only.

    One request is in flight at most, and the next is chosen only when that is done. So none
    piles up, and none is made for a view that the user has already left.

    Attributes
    ----------
    epoch : int or None
        The epoch that the layer shows where the user is looking.
    problem : Exception or None
        Why the last preview failed.
    is_partial : bool
        Whether only the middle of what was wished for is shown.
    """

    def __init__(self, viewer: Any, pair: Pair, recipe: "Recipe", overlay: Overlay) -> None:
        self.epoch: int | None = None
        self.problem: Exception | None = None
        self.is_partial = False
        self.overlay = overlay
        self._viewer = viewer
        self._pair = pair
        self._recipe = recipe
        glow = Colormap([[1, 1, 0, 0], [1, 1, 0, 1]], name="uncertainty")
        looks = {"colormap": glow, "contrast_limits": (0, 255)}
        self._doubt = Overlay(viewer, pair.source, "uncertainty", Image, **looks)
        self._request: _Request | None = None
        self._basis: tuple[Model, Picture, bool] | None = None
        self._current: list[Box] = []  # where the layer shows that basis
        self._all: Box = ()
        self._turn = self._turns_left = 0
        self._owes_turn = False
        self._rested_at = 0.0

    def poll(self, model: Model, wish: Wish) -> None:
        """Show a preview that has arrived, and ask for the next."""
        source, request = self._pair.source, self._request
        if request and not request.future.done():
            return
        if request and self.overlay.layer is None and is_user_dragging():
            return
        self._request, picture = None, source.now()
        if request and not request.future.cancelled() and request.picture is picture:
            self._show(request)
            return  # the next poll asks again: one redraw is enough for this turn of the GUI
        if self._basis and self._basis[2] and not wish.with_doubt:
            self._doubt.remove()
        self._match_colours()
        if box := self._next(model, picture, wish):
            self._current = [*self._current[-7:], box] if is_small(source.shape) else [box]
            layer = self.overlay.layer if self._recipe.kind == "instance" else None
            fits = layer is not None and layer.data.shape == source.shape
            before = layer.data[box].copy() if layer is not None and fits else None
            work = partial(_predict, picture, self._recipe, box, before, wish.with_doubt)
            self._request = _Request(model.run(work), box, picture)

    def start_over(self, event: object = None) -> None:
        """Take nothing as shown yet."""
        self._current, self._all = [], ()

    def close(self) -> None:
        if self._request:
            self._request.future.cancel()
        if self._basis and self._basis[2]:
            self._doubt.remove()

    def _next(self, model: Model, picture: Picture, wish: Wish) -> Box | None:
        shape, ndim = self._pair.source.shape, self._recipe.ndim or 2
        first = middle_of(wish.first, _FIRST[ndim])
        self.is_partial = first != wish.first and not is_small(shape)
        part = np.minimum(padded((_SLAB, *shape[-2:])[-ndim:], len(shape), 1), shape_of(wish.all))
        grid = -(-np.array(shape_of(wish.all)) // part)
        turns = int(grid.prod()) if is_small(shape) and first != wish.all else 0
        if turns == 1 and 2 * math.prod(shape_of(first)) > math.prod(shape_of(wish.all)):
            first, turns = wish.all, 0

        is_seen = any(holds(box, first) for box in self._current)
        basis = model, picture, wish.with_doubt
        if basis != self._basis:
            only_newer = is_seen and self._basis is not None and basis[1:] == self._basis[1:]
            if only_newer and time.monotonic() < self._rested_at:
                return None
            self._basis, self._current, self._all = basis, [], ()
            # Or else quick epochs would keep the rest of the image from ever having its turn.
            is_seen = only_newer and self._owes_turn and turns > 0
        if wish.all != self._all:
            self._all, self._turns_left = wish.all, turns
        if not is_seen:
            self._owes_turn = True
            return first
        if not self._turns_left:
            return None
        self._turn, self._turns_left, self._owes_turn = self._turn + 1, self._turns_left - 1, False
        start = part * np.unravel_index(self._turn % grid.prod(), grid)
        size = np.minimum(part, shape_of(wish.all) - start)
        return box_at(start + start_of(wish.all), size)

    def _show(self, request: _Request) -> None:
        self.problem = cast(Exception | None, request.future.exception())
        if self.problem:
            return
        preview, keep = request.future.result(), is_small(self._pair.source.shape)
        labels, doubt, seconds = preview.output
        self.overlay.show(request.box, labels, keep=keep)
        self._match_colours()
        if doubt is not None:
            self._doubt.show(request.box, doubt, keep=keep)
        if self._owes_turn or self.epoch is None or request.box == self._all:
            self.epoch = preview.epoch
        self._rested_at = time.monotonic() + min(_REST * seconds, _LONGEST_REST)

    def _match_colours(self) -> None:
        strokes = self._pair.labels if self._recipe.kind == "semantic" else None
        layer = None if strokes is None else self.overlay.layer
        if strokes is not None and layer is not None and layer.colormap is not strokes.colormap:
            layer.colormap = strokes.colormap


def _predict(
    picture: Picture,
    recipe: "Recipe",
    box: Box,
    before: NDArray[Any] | None,
    with_doubt: bool,
    model: "Segmenter",
) -> _Result:
    use_threads_here(1)  # the other cores are training's and the window's
    began = time.monotonic()
    doubt = np.zeros(shape_of(box), np.uint8) if with_doubt else None
    settings = PredictSettings(region=box, uncertainty=doubt, quick=True)
    labels = TrainedModel(recipe, model).predict(picture.stack, settings)
    if recipe.recipe.output == "objects":
        labels = renumbered(labels, before)
    return _Result(labels, doubt, time.monotonic() - began)
