"""Guessing which of the viewer's layers belong together."""

from collections.abc import Collection, Sequence

from livetrain._project.layers import ImageLayer, LabelsLayer, LayerList, Source


def likely_labels(image: ImageLayer, layers: LayerList) -> LabelsLayer | None:
    """Labels of no known image are taken for those of an image below them, if there is one."""
    free = [x for x in layers.labels if x.origin != "prediction"]
    if own := [x for x in free if x.image is image]:
        return own[-1]
    index, lowest = layers.index, layers.index(layers.images[0])
    likely = [x for x in free if not x.image and not lowest < index(x) < index(image)]
    return min(likely, key=lambda labels: not labels.fits(image), default=None)


def with_channels(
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
