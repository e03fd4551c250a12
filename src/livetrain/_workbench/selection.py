"""The open layers, which of them the user has picked, and whose strokes are whose."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from livetrain._control import BadInput
from livetrain._workbench.channels import ChannelGroups
from livetrain._workbench.layer_axes import axes_in_file, with_axes
from livetrain._workbench.layers import ImageLayer, LabelsLayer, Layer, Pair, Source, is_small
from livetrain._workbench.settings import Settings

NO_IMAGE = "Open a folder of images, or an image. To try it out: File > Open Sample > livetrain."
NO_LABELS = (
    "This image has no strokes yet. Click a class and paint, or choose a layer under Labels."
)


@dataclass(eq=False)
class Pick:
    """One row of the dock."""

    image: ImageLayer | None = None
    labels: LabelsLayer | None = None
    target: ImageLayer | None = None  # what the image should become, for a recipe that makes images

    def bind(self) -> None:
        if self.image and self.labels and fits(self.labels, self.image):
            self.labels.image = self.image


class Selection:
    """Labels follow their image: they go with another only if the user picks them for it.

    ``layers`` is in the viewer's order, from the bottom.
    """

    def __init__(self, settings: Settings) -> None:
        self.layers: list[Layer] = []
        self.picks = [Pick()]
        self._settings, self._groups = settings, ChannelGroups()
        self._run_pairs: Sequence[Pair] = ()
        self._run_channels = settings.channels  # the setting, when the run came
        self._last_labels: dict[ImageLayer, LabelsLayer] = {}  # chosen by the user, or by the run
        self._passed_over: list[ImageLayer] = []  # open when the user last picked an image

    @property
    def images(self) -> list[ImageLayer]:
        return [layer for layer in self.layers if isinstance(layer, ImageLayer)]

    @property
    def labels(self) -> list[LabelsLayer]:
        return [layer for layer in self.layers if isinstance(layer, LabelsLayer)]

    def set_layers(self, layers: Sequence[Layer]) -> None:
        self.layers = list(layers)
        self._groups.keep_only(self.images)
        self._passed_over = [x for x in self._passed_over if x in self.layers]
        for pick in self.picks:
            if pick.image not in self.layers:
                others = [each.image for each in self.picks]
                self._set_image(pick, min(self.images, key=others.count, default=None))
            if pick.target not in self.layers:
                pick.target = None
            if pick.labels not in self.layers:
                pick.labels = self._labels_for(pick.image)

    def add(self, *layers: Layer) -> None:
        self.set_layers([*self.layers, *layers])

    def set_run(self, pairs: Sequence[Pair]) -> None:
        """Note the run's layers. Its images keep their channels, and get no labels by a guess."""
        self._run_pairs, self._run_channels = pairs, self._settings.channels
        self._last_labels = {pair.source.layer: pair.labels for pair in pairs if pair.labels}
        for pair in pairs:
            self._groups.note(pair.source)

    def pick_image(self, pick: Pick, image: ImageLayer | None) -> None:
        self._passed_over = self.images
        self._set_image(pick, image)

    def pick_labels(self, pick: Pick, labels: LabelsLayer | None) -> None:
        pick.labels = labels
        if labels:
            labels.image, labels.is_chosen = pick.image, True
        if labels and pick.image and (pair := self._run_pair_like(pick.image)):
            self._last_labels[pair.source.layer] = labels

    def bind_labels(self) -> None:
        """Make the picked labels those of their images, even where they were only a guess."""
        for pick in self.picks:
            pick.bind()

    def add_pick(self) -> None:
        self.picks.append(Pick())
        self.set_layers(self.layers)

    def remove_pick(self, number: int) -> None:
        self.picks.pop(number).bind()

    def add_labels(self) -> None:
        """Add an empty Labels layer for the first image that has none, or else for the first.

        An image that has been labelled gives way to a newer one that covers it.
        """
        pick = min(self.picks, key=lambda pick: pick.labels is not None)
        if (pick.labels or self._run_pair_of(pick.image)) and (top := self._new_on_top()):
            self.pick_image(pick, self.source(top).layer)
        if pick.image and not pick.image.axes and (axes := axes_in_file(pick.image)):
            self.set_axes(pick, axes)
        self._groups.note(source := self.source(pick.image))
        data, name = np.zeros(source.shape, np.uint8), f"{source.layer.name} strokes"
        self.layers.append(labels := LabelsLayer(name, data, source.geometry, origin="new"))
        self.pick_labels(pick, labels)

    def set_axes(self, pick: Pick, axes: str) -> None:
        if (image := pick.image) is None:
            raise BadInput(NO_IMAGE)
        if (layers := with_axes(image, axes)) != [image]:
            image.is_replaced, at = True, self.layers.index(image)
            self.layers[at : at + 1] = layers
            self._set_image(pick, layers[0])
            self.set_layers(self.layers)

    def source(self, image: ImageLayer | None, labels: LabelsLayer | None = None) -> Source:
        """Return an image with its channels. They are its first axis if the labels lack that.

        An image of the run has the run's channels, until the user changes the setting.
        """
        if image is None:
            raise BadInput(NO_IMAGE)
        if image.siblings and all(layer in self.layers for layer in image.siblings):
            return Source(image.siblings)
        if self._settings.channels == "layers" and not image.rgb:
            return Source(self._groups.of(image, self.images))
        if (pair := self._run_pair_of(image)) and self._settings.channels == self._run_channels:
            is_open = all(layer in self.layers for layer in pair.source.layers)
            if is_open and (labels is None or labels.data.shape == pair.source.shape):
                return Source(pair.source.layers, channels_first=pair.source.channels_first)
        lacks_axis = labels is not None and labels.data.shape == image.shape[1:]
        is_said = image.axes.startswith("C") if image.axes else self._settings.channels == "axis"
        return Source([image], channels_first=is_said or lacks_axis)

    def pairs(self) -> list[Pair]:
        """Return the picks that are complete, each once."""
        picks = {pick.labels: pick for pick in self.picks if pick.image and pick.labels}
        return [Pair(self.source(pick.image, labels), labels) for labels, pick in picks.items()]

    def show(self, pairs: Sequence[Pair]) -> list[Pair]:
        """Open and pick a saved run's layers."""
        shown = self.open(pairs)
        self.picks = [Pick(pair.source.layer, pair.labels) for pair in shown] or self.picks
        return shown

    def open(self, pairs: Sequence[Pair], beside: Sequence[Pair] = ()) -> list[Pair]:
        """Add saved pairs to others of their run. Layers that are open are used as they are."""
        opened = list(beside)
        for pair in pairs:
            opened.append(self._open(pair, [each.labels for each in opened]))
        return opened

    def is_gone(self, image: ImageLayer) -> bool:
        """Whether another layer may take this one's place: it is closed, or has only some parts."""
        return image not in self.layers or image.known_range is not None

    def _set_image(self, pick: Pick, image: ImageLayer | None) -> None:
        pick.bind()
        pick.image, pick.labels, pick.target = image, None, None
        pick.labels = self._labels_for(image)

    def _new_on_top(self) -> ImageLayer | None:
        """Return the top visible image, unless it is in use or the user has preferred another."""
        top = next((image for image in reversed(self.images) if image.visible), None)
        used = [x for pick in self.picks if pick.image for x in self.source(pick.image).layers]
        return None if top in (*used, *self._passed_over) or self._run_pair_of(top) else top

    def _run_pair_of(self, image: ImageLayer | None) -> Pair | None:
        return next((pair for pair in self._run_pairs if image in pair.source.layers), None)

    def _run_pair_like(self, image: ImageLayer) -> Pair | None:
        """Return the run's pair of an image, also if that has been opened again."""
        gone = (pair for pair in self._run_pairs if self.is_gone(pair.source.layer))
        alike = (pair for pair in gone if self._is_same(pair.source.layer, image))
        return self._run_pair_of(image) or next(alike, None)

    def _labels_for(self, image: ImageLayer | None) -> LabelsLayer | None:
        if image is None:
            return None
        taken = [pick.labels for pick in self.picks]
        free = [x for x in self.labels if x not in taken and x.origin != "prediction"]
        own = [x for x in free if x.image and self._is_same(x.image, image)]
        if (pair := self._run_pair_like(image)) and pair.labels:
            last = self._last_labels[pair.source.layer]
            is_own = last in own or (last in free and last.image in pair.source.layers)
            return last if is_own else None
        if own:
            return own[-1]
        # Labels of no known image are taken for those of an image below them, if there is one.
        index, lowest = self.layers.index, self.layers.index(self.images[0])
        likely = [x for x in free if not x.image and not lowest < index(x) < index(image)]
        return min(likely, key=lambda labels: not fits(labels, image), default=None)

    def _is_same(self, owner: ImageLayer, image: ImageLayer) -> bool:
        if owner in self.source(image).layers:
            return True
        return self.is_gone(owner) and Source([owner]).looks_like(Source([image]))

    def _open(self, pair: Pair, taken: Sequence[LabelsLayer | None]) -> Pair:
        source, labels = self._find(pair), pair.labels
        if source is None:
            self.layers += (source := pair.source).layers
        if labels:
            free = (x for x in self.labels if x not in taken and self._may_be_of(x, source))
            if same := next((x for x in free if has_same_data(x, labels)), None):
                same.loose, labels = labels.loose, same
            if labels not in self.layers:
                self.layers.append(labels)
                labels.geometry = source.geometry
            labels.image = source.layer
        return replace(pair, source=source, labels=labels)

    def _may_be_of(self, labels: LabelsLayer, source: Source) -> bool:
        owner = labels.image
        return owner is None or owner in source.layers or self._is_same(owner, source.layer)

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
