"""Keeping napari's brush and the dock's classes the same."""

from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from napari.utils.colormaps import CyclicLabelColormap, DirectLabelColormap

from livetrain._project import ERASER, Workbench
from livetrain.plugin._layers.binding import LayerBinding

_PAINTING = ("paint", "fill", "polygon")


class ClassColours:
    """Gives layers the classes' colours, once: the user may change them in napari afterwards."""

    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        self._made: tuple[tuple[str, ...], Any] = (), None
        self._given: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()

    @property
    def colormap(self) -> Any:
        if (colours := self._bench.project.classes.colours) != self._made[0]:
            self._made = colours, CyclicLabelColormap(colors=["transparent", *colours])
        return self._made[1]

    def for_values(self, values: tuple[int, ...]) -> Any:
        """Return the colours for a result in which the classes have these values."""
        return _direct(values, self._bench.project.classes.colours)

    def give(self, layer: Any) -> None:
        if self._given.get(layer) is not (colormap := self.colormap):
            self._given[layer] = layer.colormap = colormap


class BrushBinding:
    def __init__(self, binding: LayerBinding, bench: Workbench, colours: ClassColours) -> None:
        self._binding, self._bench, self._colours = binding, bench, colours
        self._choices = 0

    def draw(self) -> None:
        brush, selection = self._bench.brush, self._binding.viewer.layers.selection
        if (layer := self._binding.layer_of(self._bench.project.images.strokes)) is None:
            return
        if self._bench.project.classes.all:
            self._colours.give(layer)
        if brush.choices != self._choices and brush.value is not None:
            selection.active, layer.visible = layer, True
            layer.selected_label = brush.value or layer.selected_label
            if brush.value == ERASER or layer.mode not in _PAINTING:
                layer.mode = "paint" if brush.value else "erase"
        self._choices = brush.choices
        if selection.active is not layer:
            brush.value = None
        elif layer.mode == "erase" or layer.mode in _PAINTING:
            brush.value = ERASER if layer.mode == "erase" else layer.selected_label
        else:
            brush.value = None


@lru_cache(maxsize=1)
def _direct(values: tuple[int, ...], colours: tuple[str, ...]) -> Any:
    by_value = dict[int | None, str](zip(values[1:], colours, strict=True))
    return DirectLabelColormap(color_dict=by_value | {None: "transparent"})
