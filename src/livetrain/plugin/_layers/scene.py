"""All that the dock shows in the viewer."""

from contextlib import suppress
from typing import Any

from livetrain._io.regions import middle_of, start_of
from livetrain._project import Editor, FolderImages, LabelsLayer, Workbench
from livetrain.plugin._layers.binding import LayerBinding
from livetrain.plugin._layers.brush import BrushBinding, ClassColours
from livetrain.plugin._layers.explored import ExploredLayers
from livetrain.plugin._layers.folder import FolderLayers
from livetrain.plugin._layers.overlays import set_geometry
from livetrain.plugin._layers.pointer import Pointer
from livetrain.plugin._layers.previews import PreviewLayers
from livetrain.plugin._layers.result import ResultLayer
from livetrain.plugin._layers.squares import SquaresLayer
from livetrain.plugin._layers.undo_keys import UndoKeys
from livetrain.plugin._layers.view import slice_box


class Scene:
    def __init__(self, viewer: Any, bench: Workbench) -> None:
        # napari gives plugins a proxy, through which a layer is not identical with itself.
        self._viewer, self._bench = getattr(viewer, "__wrapped__", viewer), bench
        self._binding = binding = LayerBinding(self._viewer)
        colours = ClassColours(bench)
        self.previews = PreviewLayers(binding, bench, colours)
        self._folder, self._result = FolderLayers(binding, bench), ResultLayer(binding, colours)
        self._brush, self._pointer = BrushBinding(binding, bench, colours), Pointer(binding, bench)
        self._keys, self._squares = UndoKeys(bench), SquaresLayer(binding, bench)
        self._explored = ExploredLayers(binding, bench)
        self._measured: object = None
        self._aligned: object = None
        self._viewer.layers.events.removing.connect(self._make_canvas_current)

    def read_layers(self) -> None:
        self._bench.set_layers(self._binding.models(self._bench.layers))

    def read_view(self) -> None:
        editor = self._bench.project.images.editor
        if editor and (image := self._binding.layer_of(editor.source.layer)) is not None:
            lead = slice_box(self._viewer, image, editor.source)[:-2]
            editor.plane = start_of(middle_of(lead, (1,) * len(lead)))

    def draw(self) -> None:
        """Draw all but new previews."""
        images, binding = self._bench.project.images, self._binding
        with self._bench.messages.reporting("layers"):
            binding.draw(self._bench.layers)
            folder = images if isinstance(images, FolderImages) else None
            self._folder.draw(
                folder, has_zoomed=self._pointer.has_zoomed or self._squares.has_zoomed
            )
            self._result.draw(editor := images.editor)
            self._align(editor)
            self._pointer.draw()
            self._squares.draw()
            self.previews.retire()
            present = self._bench.project.previews.present
            self._explored.draw([self._result.layer, present and self.previews.layer_of(present)])
            self._brush.draw()
            self._draw_features()
            strokes = binding.layer_of(images.strokes)
            self._keys.bind([self._viewer, strokes, self._result.layer] if editor else [])

    def clear(self) -> None:
        """Give the viewer back to the user."""
        self._keys.bind([])
        self._squares.clear()
        self._explored.clear()
        if self._bench.project.folder:
            self._folder.draw(None, has_zoomed=False)
            self._result.draw(None)
            self._pointer.draw()

    def _align(self, editor: Editor | None) -> None:
        """The dock's own Labels layers follow their image when the user scales or moves that."""
        state = editor and (id(editor), editor.source.layer.revision, editor.strokes.revision)
        if editor and state != self._aligned and editor.source.layer.revision:
            self._aligned, is_own = state, editor.strokes.origin != "viewer"
            strokes = editor.strokes if is_own or self._bench.project.folder else None
            for layer in filter(None, map(self._binding.layer_of, (strokes, editor.result))):
                set_geometry(layer, editor.source.geometry)

    def _make_canvas_current(self, event: object) -> None:
        """Napari frees a layer in whichever OpenGL context is current, which may crash Mesa."""
        with suppress(AttributeError):  # there is no window, or it is being closed
            self._viewer.window._qt_viewer.canvas.native.makeCurrent()  # noqa: SLF001

    def _draw_features(self) -> None:
        measured = self._bench.project.measurements.current
        if measured and measured is not self._measured:
            owner = measured.owner
            is_layer = isinstance(owner, LabelsLayer)
            layer = self._binding.layer_of(owner) if is_layer else self.previews.layer_of(owner)  # type: ignore[arg-type]
            if layer is not None:
                layer.features, self._measured = dict(measured.features), measured
