"""The open layers, which of them the user has picked, and whose strokes are whose."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from livetrain._control import BadInput
from livetrain._workbench.layers import ImageLayer, LabelsLayer, Layer, Pair, Source, is_small
from livetrain._workbench.settings import Settings

NO_IMAGE = "Open an image first, or try File > Open Sample > livetrain."
NO_LABELS = "This image has no Labels layer. Press New and paint on it, or choose one under Labels."


@dataclass(eq=False)
class Pick:
    """One row of the dock."""

    image: ImageLayer | None = None
    labels: LabelsLayer | None = None


class Selection:
    """Labels follow their image: they go with another only if the user picks them for it.

    ``layers`` is in the viewer's order, from the bottom.
    """

    def __init__(self, settings: Settings) -> None:
        self.layers: list[Layer] = []
        self.picks = [Pick()]
        self._settings = settings

    @property
    def images(self) -> list[ImageLayer]:
        return [layer for layer in self.layers if isinstance(layer, ImageLayer)]

    @property
    def labels(self) -> list[LabelsLayer]:
        return [layer for layer in self.layers if isinstance(layer, LabelsLayer)]

    def set_layers(self, layers: Sequence[Layer]) -> None:
        self.layers = list(layers)
        for pick in self.picks:
            if pick.image not in self.layers:
                others = [each.image for each in self.picks]
                self.pick_image(pick, min(self.images, key=others.count, default=None))
            if pick.labels not in self.layers:
                pick.labels = self._labels_for(pick.image)

    def add(self, *layers: Layer) -> None:
        self.set_layers([*self.layers, *layers])

    def pick_image(self, pick: Pick, image: ImageLayer | None) -> None:
        old, labels = pick.image, pick.labels
        if old and labels and not labels.image and fits(labels, old):
            labels.image = old
        pick.image, pick.labels = image, None
        pick.labels = self._labels_for(image)

    def pick_labels(self, pick: Pick, labels: LabelsLayer | None) -> None:
        pick.labels = labels
        if labels:
            labels.image = pick.image

    def add_pick(self) -> None:
        self.picks.append(Pick())
        self.set_layers(self.layers)

    def remove_pick(self, number: int) -> None:
        del self.picks[number]

    def add_labels(self) -> None:
        """Add an empty Labels layer for the first image that has none, or else for the first."""
        pick = min(self.picks, key=lambda pick: pick.labels is not None)
        source = self.source(pick.image)
        data, name = np.zeros(source.shape, np.uint8), f"{source.layer.name} strokes"
        self.layers.append(labels := LabelsLayer(name, data, source.geometry, origin="new"))
        self.pick_labels(pick, labels)

    def source(self, image: ImageLayer | None, labels: LabelsLayer | None = None) -> Source:
        """Return an image with its channels. They are its first axis if the labels lack that."""
        if image is None:
            raise BadInput(NO_IMAGE)
        if self._settings.channels == "layers" and not image.rgb:
            return Source([x for x in self.images if x.shape == image.shape and not x.rgb])
        lacks_axis = labels is not None and labels.data.shape == image.shape[1:]
        return Source([image], channels_first=self._settings.channels == "axis" or lacks_axis)

    def pairs(self) -> list[Pair]:
        """Return the picks that are complete, each once."""
        picks = {pick.labels: pick for pick in self.picks if pick.image and pick.labels}
        return [Pair(self.source(pick.image, labels), labels) for labels, pick in picks.items()]

    def show(self, pairs: Sequence[Pair]) -> list[Pair]:
        """Open and pick a saved run's layers. Those that are open already are used as they are."""
        shown = [self._open(pair) for pair in pairs]
        self.picks = [Pick(pair.source.layer, pair.labels) for pair in shown] or self.picks
        return shown

    def is_gone(self, image: ImageLayer) -> bool:
        """Whether another layer may take this one's place: it is closed, or has only some parts."""
        return image not in self.layers or image.known_range is not None

    def _labels_for(self, image: ImageLayer | None) -> LabelsLayer | None:
        if image is None:
            return None
        taken = [pick.labels for pick in self.picks]
        free = [x for x in self.labels if x not in taken and x.origin != "prediction"]
        if own := [x for x in free if x.image and self._is_same(x.image, image)]:
            return own[-1]
        # Labels of no known image are taken for those of an image below them, if there is one.
        index, lowest = self.layers.index, self.layers.index(self.images[0])
        likely = [x for x in free if not x.image and not lowest < index(x) < index(image)]
        return min(likely, key=lambda labels: not fits(labels, image), default=None)

    def _is_same(self, owner: ImageLayer, image: ImageLayer) -> bool:
        if owner in self.source(image).layers:
            return True
        return self.is_gone(owner) and Source([owner]).looks_like(Source([image]))

    def _open(self, pair: Pair) -> Pair:
        source, labels = self._find(pair), pair.labels
        if source is None:
            self.layers += (source := pair.source).layers
        if labels:
            labels = next((x for x in self.labels if has_same_data(x, labels)), labels)
            if labels not in self.layers:
                self.layers.append(labels)
                labels.geometry = source.geometry
            labels.image = source.layer
        return replace(pair, source=source, labels=labels)

    def _find(self, pair: Pair) -> Source | None:
        names, by_name = pair.description["images"], {image.name: image for image in self.images}
        if len(names) > 1:
            candidates = [[by_name[name] for name in names]] if set(names) <= set(by_name) else []
        else:
            candidates = [[image] for image in self.images]
        sources = (Source(x, channels_first=pair.description["channels_first"]) for x in candidates)
        return next(filter(pair.source.looks_like, sources), None)


def has_same_data(layer: LabelsLayer, other: LabelsLayer) -> bool:
    is_quick = isinstance(layer.data, np.ndarray) and is_small(layer.data.shape)
    return is_quick and np.array_equal(layer.data, other.data)


def fits(labels: LabelsLayer, image: ImageLayer) -> bool:
    return labels.data.shape in (image.shape, image.shape[1:])
