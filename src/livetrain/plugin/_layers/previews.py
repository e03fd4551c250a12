"""Drawing the workbench's previews."""

from typing import Any

import numpy as np
from napari.layers import Image, Labels, Shapes
from napari.utils import Colormap

from livetrain._io.regions import middle_of, shape_of, start_of
from livetrain._project import ImagePreview, PreviewResult, Source, View, Workbench
from livetrain.plugin._layers.binding import LayerBinding
from livetrain.plugin._layers.brush import ClassColours
from livetrain.plugin._layers.image_previews import show_image
from livetrain.plugin._layers.overlays import Overlay, is_user_dragging
from livetrain.plugin._layers.view import rectangle_box, slice_box, visible_part

_REGION = "preview region"
_OPACITY = 0.45


class PreviewLayers:
    """Tells each preview what the user sees, and shows what comes back."""

    def __init__(self, binding: LayerBinding, workbench: Workbench, colours: ClassColours) -> None:
        self._colours = colours
        self._binding, self._viewer, self._workbench = binding, binding.viewer, workbench
        self._overlays: dict[ImagePreview, Overlay] = {}
        self._twins: dict[ImagePreview, list[Overlay]] = {}  # of the previews that are images

    def layer_of(self, preview: ImagePreview) -> Any:
        return self._overlays[preview].layer if preview in self._overlays else None

    def retire(self) -> None:
        """Clear away what is out of date."""
        for preview in self._overlays.keys() - set(self._workbench.project.previews):
            self._retire(preview, self._overlays.pop(preview))

    def draw(self) -> None:
        bench = self._workbench
        for number, preview in enumerate(bench.project.previews):
            with bench.messages.reporting(f"preview {number}", "The preview failed. "):
                self._update(preview)

    def add_rectangle(self, source: Source) -> None:
        """Add one in the middle of the view, ready to be dragged, unless there is one."""
        if self._region() is None:
            viewer, image = self._viewer, self._binding.layer_of(source.layer)
            view = visible_part(viewer, image, slice_box(viewer, image, source))[-2:]
            box = middle_of(view, [min(512, max(1, side // 2)) for side in shape_of(view)])
            corners = np.array([start_of(box), np.add(start_of(box), shape_of(box))])
            geometry = {key: source.geometry[key][-2:] for key in ("scale", "translate")}
            looks = {"face_color": "transparent", "edge_color": "yellow"}
            viewer.add_shapes([corners], name=_REGION, **geometry, **looks).mode = "select"

    def _update(self, preview: ImagePreview) -> None:
        viewer, source, settings = self._viewer, preview.source, self._workbench.settings
        if (image := self._binding.layer_of(source.layer)) is None:
            return
        role = "past" if preview.past else "preview"
        kind = Image if preview.shows_images else Labels
        overlay = self._overlays.setdefault(preview, Overlay(viewer, image, role, kind))
        if (layer := overlay.layer) is None and is_user_dragging():
            return
        plane = slice_box(viewer, image, source)
        region = self._region() if settings.preview_region == "rectangle" else None
        visible, shown = visible_part(viewer, image, plane), None if layer is None else layer.data
        view = View(plane, visible, rectangle_box(viewer, image, plane, region), shown)
        result = preview.poll(view)
        if preview.shows_images:
            layers = map(self._binding.layer_of, source.layers)
            self._twins.setdefault(preview, [Overlay(viewer, x, role, Image) for x in layers])
            if result:
                show_image(self._twins[preview], source, result, _name_of(preview))
            return
        if result:
            layer = self._show(preview, overlay, result)
        if not settings.show_uncertainty:
            self._uncertainty(overlay).remove()
        if layer is not None and not preview.shows_objects:
            values = preview.drawn.class_values
            strokes = self._binding.layer_of(self._workbench.project.images.strokes)
            colormap = self._colours.colormap if strokes is None else strokes.colormap
            colormap = self._colours.for_values(values) if values else colormap
            if layer.colormap is not colormap and (strokes is not None or settings.sparse):
                layer.colormap = colormap
        contour = int(viewer.dims.ndisplay == 2)  # napari draws none in its 3D view
        if layer is not None and preview.past and layer.contour != contour:
            layer.contour, layer.opacity = contour, 1.0 if contour else _OPACITY

    def _show(self, preview: ImagePreview, overlay: Overlay, result: PreviewResult) -> Any:
        source, (box, labels, uncertainty, keep) = preview.source, result
        layer = overlay.show(source, box, labels, _name_of(preview), keep, opacity=_OPACITY)
        if uncertainty is not None:
            glow = Colormap([[1, 1, 0, 0], [1, 1, 0, 1]], name="uncertainty")
            looks: dict[str, Any] = {"colormap": glow, "contrast_limits": (0, 255)}
            self._uncertainty(overlay).show(source, box, uncertainty, "uncertainty", keep, **looks)
        return layer

    def _retire(self, preview: ImagePreview, overlay: Overlay) -> None:
        if preview.shows_images:  # left behind, it would hide its image
            for twin in self._twins.pop(preview, ()):
                twin.remove()
            return
        (overlay if preview.past else self._uncertainty(overlay)).remove()
        project = self._workbench.project
        present = project.previews.present
        if not (present and present.source is preview.source):
            overlay.empty() if project.folder else overlay.remove()
        elif not preview.past and not present.model.is_same_run(preview.model):
            overlay.blank()

    def _uncertainty(self, preview: Overlay) -> Overlay:
        return Overlay(self._viewer, preview.image, "uncertainty", Image)

    def _region(self) -> Shapes | None:
        shapes = (layer for layer in self._viewer.layers if isinstance(layer, Shapes))
        return next((layer for layer in shapes if layer.name == _REGION), None)


def _name_of(preview: ImagePreview) -> str:
    return f"at epoch {preview.past.epoch}" if preview.past else "preview"
