"""An image in the viewer, and guessing which layers belong to it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from livetrain._project.images.image import ProjectImage
from livetrain._project.layers import ImageData, ImageLayer, LabelsLayer, LayerList, Source
from livetrain._project.storage.record import ImageRecord, LayersRecord

_GEOMETRY = "scale", "translate", "rotate"


@dataclass(eq=False, kw_only=True)
class LayerImage(ProjectImage):
    """``layer`` is the one that was picked, which need not be the first channel.

    Attributes
    ----------
    channels : sequence of ImageLayer
        Its layers when its labels were chosen, which no other image takes.
    trained_with : tuple, optional
        The setting for channels with which it was trained. Its channels stay while that does.
    """

    layer: ImageLayer
    source: Source
    data: ImageData | None = None
    labels: LabelsLayer | None = None
    is_confirmed: bool = False
    channels: Sequence[ImageLayer] = ()
    trained_with: tuple[str | None] | None = None

    def source_among(
        self,
        layers: LayerList,
        images: Sequence["LayerImage"],
        labels: LabelsLayer | None,
        setting: str | None,
    ) -> Source:
        """Return `source`, unless the layers or the setting for channels now call for another."""
        own = self.source
        is_open = all(layer in layers for layer in own.layers)
        if self.layer not in layers or (is_open and self.trained_with == (setting,)):
            return own
        if labels and not labels.fits(self.layer) and self.is_confirmed:
            return own
        taken = {layer for x in images if x is not self for layer in x.channels} - {self.layer}
        new = _with_channels(self.layer, labels, setting, layers, own=self.channels, taken=taken)
        is_same = (new.layers, new.channels_first) == (own.layers, own.channels_first)
        return own if is_same else new

    def describer(self) -> Callable[[], ImageRecord]:
        """Return what makes its record, on any thread."""
        source, data, store, labels = self.source, self.source.capture(), self.store, self.labels
        geometry = source.geometry
        layers = LayersRecord(
            images=[layer.name for layer in source.layers],
            labels=labels.name if labels else "",
            rgb=source.layer.rgb,
            channels_first=source.channels_first,
            geometry={x: np.asarray(geometry[x]).tolist() for x in _GEOMETRY if x in geometry},
            is_edited=bool(labels and labels.is_edited),
        )
        shape, origins = store.shape or source.shape, store.origins
        record = ImageRecord(
            id=store.name, name=self.name, shape=shape, origins=origins, layers=layers
        )
        return lambda: record.model_copy(update={"digest": data.digest})


def likely_labels(image: ImageLayer, layers: LayerList) -> LabelsLayer | None:
    """Labels of no known image are taken for those of an image below them, if there is one."""
    free = [x for x in layers.labels if x.origin != "prediction"]
    if own := [x for x in free if x.image is image]:
        return own[-1]
    index, lowest = layers.index, layers.index(layers.images[0])
    likely = [x for x in free if not x.image and not lowest < index(x) < index(image)]
    return min(likely, key=lambda labels: not labels.fits(image), default=None)


def _with_channels(
    image: ImageLayer,
    labels: LabelsLayer | None,
    setting: str | None,
    layers: LayerList,
    *,
    own: Sequence[ImageLayer],
    taken: Collection[ImageLayer],
) -> Source:
    """Return an image with its channels. They are its first axis if the labels lack that.

    ``own`` are the layers that it has had so far, and ``taken`` those of other images.
    """
    if image.siblings and all(layer in layers for layer in image.siblings):
        return Source(image.siblings)
    if setting == "layers" and not image.rgb:
        alike = [
            x for x in layers.images if x.shape == image.shape and not x.rgb and x not in taken
        ]
        had = [x for x in alike if x in own]
        is_another_image = 1 < len(had) <= len(alike) / 2  # a few more layers are more channels
        return Source(had if is_another_image else alike)
    lacks_axis = labels is not None and labels.data.shape == image.shape[1:]
    is_said = image.axes.startswith("C") if image.axes else setting == "axis"
    return Source([image], channels_first=is_said or lacks_axis)
