"""All that the dock shows in the viewer."""

from contextlib import suppress
from typing import Any

from livetrain._drawing.uncertainty import VIEW
from livetrain._workbench import LabelsLayer, Workbench
from livetrain.plugin._layers.binding import LayerBinding
from livetrain.plugin._layers.brush import BrushBinding, ClassColours
from livetrain.plugin._layers.previews import PreviewLayers
from livetrain.plugin._layers.project import ProjectLayers
from livetrain.plugin._layers.view import look_at


class Scene:
    def __init__(self, viewer: Any, bench: Workbench) -> None:
        # napari gives plugins a proxy, through which a layer is not identical with itself.
        viewer, self._bench = getattr(viewer, "__wrapped__", viewer), bench
        self._binding = binding = LayerBinding(viewer, bench.layer_changed)
        colours = ClassColours(bench)
        self.previews = PreviewLayers(binding, bench, colours)
        self.project = ProjectLayers(binding, bench, colours)
        self._brush = BrushBinding(binding, bench, colours)
        self._measured: object = None
        self._viewer = viewer
        viewer.layers.events.removing.connect(self._make_canvas_current)

    def read_layers(self) -> None:
        selection = self._bench.selection
        selection.set_layers(self._binding.models(selection.layers))

    def draw(self) -> None:
        """Draw all but new previews."""
        with self._bench.messages.reporting("layers"):
            self._binding.draw(self._bench.selection.layers)
            self.project.draw()
            self.previews.retire()
            self._brush.draw()
            self._draw_features()
            self._show_focus()

    def _make_canvas_current(self, event: object) -> None:
        """Napari frees a layer in whichever OpenGL context is current, which may crash Mesa."""
        with suppress(AttributeError):  # there is no window, or it is being closed
            self._viewer.window._qt_viewer.canvas.native.makeCurrent()  # noqa: SLF001

    def _show_focus(self) -> None:
        layers = self._bench.open_layers
        focus, layers.focus = layers.focus, None
        if focus and (layer := self._binding.layer_of(focus[0])) is not None:
            layer.visible = True
            look_at(self._viewer, layer, focus[1], VIEW)

    def _draw_features(self) -> None:
        if (measured := self._bench.measurements.current) and measured is not self._measured:
            owner = measured.owner
            layer = (
                self._binding.layer_of(owner)
                if isinstance(owner, LabelsLayer)
                else self.previews.layer_of(owner)
            )
            if layer is not None:
                layer.features, self._measured = dict(measured.features), measured
