"""The layer that shows the squares in which accuracy is measured."""

from typing import Any

import numpy as np
from napari.layers import Vectors

from livetrain._drawing.squares import Square
from livetrain._io.regions import padded, shape_of
from livetrain._project import Workbench
from livetrain.plugin._layers.binding import LayerBinding
from livetrain.plugin._layers.overlays import add_unselected, sides_of
from livetrain.plugin._layers.view import look_at

_OPEN, _CONFIRMED = "yellow", "#9aa0a6"
_VIEW = 1.5  # times the side of a square


class SquaresLayer:
    """``has_zoomed`` says that the view is one that it has set."""

    def __init__(self, binding: LayerBinding, bench: Workbench) -> None:
        self.has_zoomed = False
        self._binding, self._viewer, self._bench = binding, binding.viewer, bench
        self._layer: Any = None
        self._shown: object = None
        self._visit: object = None

    def draw(self) -> None:
        editor, squares = self._bench.project.images.editor, self._bench.project.squares
        image = self._binding.layer_of(editor.source.layer if editor else None)
        current = squares.on_screen
        if not editor or image is None:
            return self.clear()
        self.has_zoomed &= current is not None or squares.is_on_its_way
        if current and (visit := (squares, squares.visits, current.number)) != self._visit:
            if squares.visits and self._bench.step == "measure":
                middle = (np.add(current.start, current.stop) // 2).tolist()
                side = _VIEW * max(shape_of(current.box)[-2:])
                look_at(self._viewer, image, padded(middle, image.ndim, 0), side)
                self.has_zoomed = True
            self._visit = visit
        own = [x for x in editor.drawn.squares if x.is_held_out and _cuts(x, editor.plane)]
        if (shown := (own, current, editor)) != self._shown and (own or self._layer is not None):
            self._shown = shown
            self._show(image, own, current)
        return None

    def clear(self) -> None:
        self._binding.remove(self._layer)
        self._layer = self._shown = None

    def _show(self, image: Any, squares: list[Square], current: Square | None) -> None:
        if self._layer is None or self._layer not in self._viewer.layers:
            layer = Vectors(ndim=2, name="squares", vector_style="line", opacity=1)
            self._layer = add_unselected(self._viewer, layer)
        layer = self._layer
        layer.scale, layer.translate = image.scale[-2:], image.translate[-2:]
        layer.data = np.reshape([_sides_of(square) for square in squares], (-1, 2, 2))
        if squares:
            layer.edge_width = max(shape_of(squares[0].box)[-2:]) / 120
            layer.edge_color = [
                _OPEN if x is current else _CONFIRMED for x in squares for _ in range(4)
            ]


def _sides_of(square: Square) -> Any:
    (top, left), (bottom, right) = np.subtract([square.start[-2:], square.stop[-2:]], 0.5)
    return sides_of([(top, left), (top, right), (bottom, right), (bottom, left)])


def _cuts(square: Square, plane: tuple[int, ...]) -> bool:
    return all(span.start <= at < span.stop for span, at in zip(square.box, plane, strict=False))
