"""Choosing among the layers that are open in the viewer."""

from collections.abc import Callable, Sequence
from typing import Any

from qtpy.QtWidgets import QComboBox

from livetrain._project import Layer, ViewerImages, Workbench
from livetrain.plugin._widgets.controls import choice, fill, form_layout, row
from livetrain.plugin._widgets.part import Part


class LayerPicks(Part):
    """The image to work on, and its labels or its clean twin."""

    def __init__(self, bench: Workbench, call: Callable[..., None]) -> None:
        super().__init__(bench, call)
        self.image, self.labels, self.target = choice({}), choice({}), choice({})
        self._listed: dict[QComboBox, Sequence[Any]] = {}
        self._on(self.image, ViewerImages.pick_image)
        self._on(self.labels, ViewerImages.pick_labels)
        self._on(self.target, lambda images, layer: setattr(images, "target", layer))
        tip = "Add a Labels layer to paint on"
        self._new = self.command("New", tip, lambda: self._images.add_labels())
        self._for_labels = row(self.labels, self._new)
        self._for_labels.setToolTip("Your strokes or masks. With None, this image is not learnt.")
        self.target.setToolTip("The same place with less noise, if you have that")
        rows = {
            "Image": (self.image, "The image to work on. Each keeps its own labels."),
            "Labels": (row(self._for_labels, self.target, stretched=2), ""),
        }
        self._title = form_layout(self, rows).labelForField(rows["Labels"][0])

    def draw(self) -> None:
        if self.project.folder:
            return
        layers, makes_images = self.workbench.layers, self.workbench.settings.makes_images
        image, labels = (x.layer, x.labels) if (x := self._images.current) else (None, None)
        self._new.setEnabled(image is not None)
        self._title.setText("Clean" if makes_images else "Labels")
        self._for_labels.setVisible(not makes_images)
        self.target.setVisible(makes_images)
        self.target.setEnabled(not self.project.training.is_busy)
        self._draw_box(self.image, layers.images, image)
        self._draw_box(self.labels, [*layers.labels, None], labels)
        others = [layer for layer in layers.images if layer is not image]
        self._draw_box(self.target, [None, *others], self._images.target)

    @property
    def _images(self) -> ViewerImages:
        assert isinstance(self.project.images, ViewerImages)
        return self.project.images

    def _on(self, box: QComboBox, pick: Callable[[ViewerImages, Any], None]) -> None:
        box.setMinimumWidth(50)
        for signal in (box.currentIndexChanged, box.activated):  # the same one may be chosen again
            signal.connect(lambda index: self.do(pick, self._images, self._listed[box][index]))

    def _draw_box(self, box: QComboBox, layers: Sequence[Layer | None], picked: Any) -> None:
        self._listed[box], names = layers, [layer.name if layer else "None" for layer in layers]
        fill(box, names, layers.index(picked) if picked in layers else -1)
