"""The images that come from the viewer: each that the user has picked, with its Labels layer."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
from psygnal import Signal

from livetrain._control import BadInput
from livetrain._drawing.drawn import Drawn
from livetrain._drawing.uncertainty import Place
from livetrain._project.editing.editor import Editor, History, shapes_differ
from livetrain._project.images.axes import (
    AxesChoice,
    axes_in_file,
    possible_axes,
    with_axes,
)
from livetrain._project.images.earlier_strokes import EarlierStrokes, Findings
from livetrain._project.images.image import ImageSource, OpenImage, ProjectImage, Reader
from livetrain._project.images.layer_image import LayerImage, likely_labels
from livetrain._project.images.look_ups import LookUps
from livetrain._project.images.run_layers import RunImage
from livetrain._project.layers import ImageLayer, LabelsLayer, LayerList, Source
from livetrain._project.messages import Messages
from livetrain._project.scheduler import Scheduler
from livetrain._project.settings import ReadOptions, Settings
from livetrain._project.storage.labels import ImageStore
from livetrain._project.storage.record import ProjectRecord
from livetrain._project.storage.store import ProjectStore

NO_IMAGE = "Open a folder of images, or an image. To try it out: File > Open Sample > livetrain."
NO_LABELS = (
    "This image has no strokes yet. Click a class and paint, or choose a layer under Labels."
)


class ViewerImages(ImageSource):
    """An image keeps its labels when either layer is closed.

    ``target`` is what the current image should become, for a recipe that makes images.
    """

    current: LayerImage | None
    restored = Signal(ProjectRecord)  # the project that an image's strokes come from

    def __init__(
        self,
        layers: LayerList,
        messages: Messages,
        store: ProjectStore,
        settings: Settings,
        scheduler: Scheduler,
    ) -> None:
        super().__init__(store, settings, scheduler)
        self.target: ImageLayer | None = None
        self._layers, self._messages = layers, messages
        self._known: list[LayerImage] = []
        self._stores = WeakKeyDictionary[
            LabelsLayer, tuple[int, ImageStore]
        ]()  # and its image's id
        self._edits = WeakKeyDictionary[LabelsLayer, int]()
        self._has_run = False
        self._passed_over: WeakSet[ImageLayer] = WeakSet()  # open when the user last picked one
        self.look_ups = LookUps(layers, store, settings, scheduler)
        self.update()

    @property
    def editors(self) -> list[Editor]:
        return [image.editor for image in self._known if image.editor]

    @property
    def source(self) -> Source | None:
        return self.current.source if self.current else None

    @property
    def axes(self) -> AxesChoice | None:
        if not self.current or len((source := self.current.source).layer.shape) < 3:
            return None
        image, axes = source.layer, "C" * source.channels_first + source.order
        options = possible_axes(len(image.shape), with_channels=not image.rgb)
        if (in_file := axes_in_file(image)) and not image.axes and not self.current.labels:
            axes = in_file  # it takes effect with the first strokes
        if in_file:
            basis = "from its file" if axes == in_file else f"its file says {in_file}"
        return AxesChoice(axes, basis if in_file else "" if image.axes else "assumed", options)

    @property
    def files(self) -> dict[str, list[ProjectImage]]:
        """The images that have results, by their names in the tables."""
        return {image.name.replace("/", "_"): [image] for image in self.with_results}

    @property
    def with_results(self) -> list[ProjectImage]:
        wanted = (x for x in self._known if x is self.current or x in self.images)
        return [image for image in wanted if image.layer in self._layers]

    def file_reader(
        self, series: Sequence[ProjectImage], options: ReadOptions
    ) -> Callable[[], list[OpenImage]]:
        read, name = self.reader(series[0]), series[0].name
        return lambda: [(opened := read(options))._replace(stack=replace(opened.stack, name=name))]

    def pick_image(self, layer: ImageLayer) -> None:
        self._passed_over = WeakSet(self._layers.images)
        self._pick(layer)

    def pick_labels(self, labels: LabelsLayer | None) -> None:
        """With None, the network no longer learns from the image."""
        self._set_labels(image := self._needed(), labels)
        image.is_confirmed, image.channels = True, image.source.layers
        self.update()

    def add_labels(self) -> None:
        """Add an empty Labels layer, or else bring back the image's own, if that was deleted.

        An image that has labels gives way to a newer one that covers it.
        """
        top = next((layer for layer in reversed(self._layers.images) if layer.visible), None)
        visited = (x for x in self._known if x.layer not in self.look_ups.unvisited)
        is_new = top not in self._passed_over and all(top not in x.source.layers for x in visited)
        if top and is_new and self._needed().labels in self._layers:
            self.pick_image(top)
            if self._needed().is_confirmed:  # its strokes have come back
                return
        if not (image := self._needed()).layer.axes and (axes := axes_in_file(image.layer)):
            self.set_axes(axes)
        image = self._needed()
        if (labels := image.labels) and labels not in self._layers and image.editor:
            labels.revision, labels.origin, labels.geometry = 0, "new", image.source.geometry
        else:
            source = self._source_of(image, None)
            data, name = np.zeros(source.shape, np.uint8), f"{source.layer.name} strokes"
            labels = LabelsLayer(name, data, source.geometry, origin="new")
        self._layers.append(labels)
        self.pick_labels(labels)

    def ensure_labels(self) -> None:
        if self._needed().labels not in self._layers:
            self.add_labels()

    def editor_for_tools(self) -> Editor:
        """The user corrects a result in which a layer that is only a guess has had no part."""
        if self._needed().has_guessed_labels:
            self.pick_labels(None)
        self.ensure_labels()
        return super().editor_for_tools()

    def keep_all(self) -> None:
        for image in (x for x in self._known if x in self.images):
            self._save(image, is_wanted=True)

    def note_explored(self) -> None:
        self.look_ups.leave_record(self._needed())

    def set_axes(self, axes: str) -> None:
        layer = self._needed().layer
        if (layers := with_axes(layer, axes)) != [layer]:
            layer.is_replaced, at = True, self._layers.index(layer)
            self._layers[at : at + 1] = layers
        self._needed().trained_with = None
        self._pick(layers[0])

    def go_to(self, image: ProjectImage, focus: Place | None = None) -> None:
        if not (isinstance(image, LayerImage) and image.layer in self._layers):
            raise BadInput("That place is on an image that is no longer open.")
        self._pick(image.layer)
        self.focus = focus

    def prepare_training(self, *, is_new_run: bool) -> None:
        """Confirm the current image's labels. A new run takes only the images that are open."""
        self.update()
        current, needs_labels = self.current, not self._settings.makes_images
        if is_new_run and not self._needed().labels and needs_labels:
            raise BadInput(NO_LABELS)
        if current and current.labels and needs_labels:
            if not current.editor:
                raise shapes_differ(current.source, current.labels)
            current.is_confirmed = True
        self._has_run = True
        for closed in [x for x in self._known if is_new_run and x.layer not in self._layers]:
            self._set_labels(closed, None)
        self.update()
        for image in (x for x in self._known if x in self.images):
            image.trained_with, image.channels = (self._settings.channels,), image.source.layers
        self.keep_all()

    def take_in(self, found: Sequence[RunImage]) -> None:
        """Open and pick the layers of a run, unless they are in use already."""
        self._has_run = True
        for source, record, store, strokes in reversed(found):
            if any(image.store is store for image in self._known):
                continue
            self._layers += [layer for layer in source.layers if layer not in self._layers]
            self._pick(source.layer)
            image = self._needed()
            if record and record.layers and store and strokes:
                image.source, image.trained_with = source, (self._settings.channels,)
                earlier = EarlierStrokes(record.layers.labels, strokes, store, None)
                labels = earlier.layer_for(image, self._layers, self._known)
                self._set_labels(image, labels, store)
                image.is_confirmed, image.channels = True, source.layers
                labels.is_edited |= record.layers.is_edited and store in self._store.images
                self.update()
                self._save(image)

    def poll(self, *, may_switch: bool) -> None:
        self.update()
        if may_switch:
            self.look_ups.poll(self._known, self._take_look, self._take_unvisited)

    def update(self) -> None:
        """Catch up with the layers and the settings."""
        if not (self.current and self.current.layer in self._layers):
            self._set_current(next(iter(self._layers.images), None))
        if self.target not in self._layers:
            self.target = None
        if (image := self.current) and not image.is_confirmed and image.labels not in self._layers:
            self._set_labels(image, likely_labels(image.layer, self._layers))
        self._take_painted_layers()
        self._known = [x for x in self._known if x is self.current or self._is_needed(x)]
        for image in self._known:
            self._follow(image)
        images = [x for x in self._known if x.labels and x.is_confirmed]
        if images != self.images:
            changed, self.images = {*images} ^ {*self.images}, images
            for each in changed:
                self.note_change(each)

    def _take_painted_layers(self) -> None:
        """Labels that the user paints on become those of their image."""
        for labels in self._layers.labels:
            if self._edits.get(labels, 0) != labels.edits:
                self._edits[labels], layer = labels.edits, labels.image
                is_free = (
                    all(x.labels is not labels for x in self._known)
                    and labels.origin != "prediction"
                )
                if is_free and layer and layer in self._layers and labels.fits(layer):
                    self._set_labels(self._image_of(layer), labels)

    def _is_needed(self, image: LayerImage) -> bool:
        """The pixels of one that has been closed are held only for a run."""
        is_open = image.layer in self._layers or image.labels in self._layers
        return bool(image.labels) and (is_open or (self._has_run and image.is_confirmed))

    def _image_of(self, layer: ImageLayer) -> LayerImage:
        known = (
            x for x in self._known if layer in x.source.layers and (x.labels or x.layer is layer)
        )
        if not (image := next(known, None)):
            store = self._store.new_image(layer.name)
            self._known.append(
                image := LayerImage(layer.name, store, layer=layer, source=Source([layer]))
            )
        return image

    def _needed(self) -> LayerImage:
        if not self.current:
            raise BadInput(NO_IMAGE)
        return self.current

    def _pick(self, layer: ImageLayer) -> None:
        self._set_current(layer)
        self.update()

    def _set_current(self, layer: ImageLayer | None) -> None:
        if (last := self.current) and last.labels and last.labels.fits(last.layer):
            last.labels.image = last.layer
        if layer:
            self.look_ups.unvisited.discard(layer)
        self.current, self.target, self.focus = self._image_of(layer) if layer else None, None, None

    def _set_labels(
        self, image: LayerImage, labels: LabelsLayer | None, store: ImageStore | None = None
    ) -> None:
        if labels is image.labels and not store:
            return
        for other in (x for x in self._known if labels and x.labels is labels and x is not image):
            self._set_labels(other, None)
        self._end_editing(image)
        if image.labels and image.store in self._store.images:
            self._stores[image.labels] = id(image.layer), image.store
        owner, earlier = self._stores.get(labels, (0, None)) if labels else (0, None)
        earlier = earlier if owner == id(image.layer) else None
        image.labels, image.history = labels, None
        image.store = store or earlier or self._store.new_image(image.name)
        self.note_change(image)

    def _source_of(self, image: LayerImage, labels: LabelsLayer | None) -> Source:
        return image.source_among(self._layers, self._known, labels, self._settings.channels)

    def _follow(self, image: LayerImage) -> None:
        """Give an image the channels, the pixels and the editor that its layers now call for."""
        labels, last, options = image.labels, image.data, self._settings.read_options
        image.source = source = self._source_of(image, labels)
        image.name, image.data = source.layer.name, source.capture()
        if last and last.arrays[0] is not image.data.arrays[0] and image.editor:
            image.editor.close()  # what is saved stays with the pixels that it was made on
            image.editor = None
            image.store = self._store.new_image(image.name)
            self.look_ups.is_done.pop(source.layer, None)
        fits = labels and tuple(labels.data.shape) == source.shape
        if (last and last is not image.data) or bool(fits) != bool(image.editor):
            self.note_change(image)
        if not (labels and fits):
            self._end_editing(image)
        elif not (
            image.editor
            and image.history
            and (image.history[0], image.editor.source) == (options, source)
        ):
            self._end_editing(image)
            if image.store.shape not in (None, source.shape):
                image.store = self._store.new_image(image.name)
            drawn = image.store.read(options, source.shape)
            self._edit(image, source, labels, History(drawn)).read_layer()
        if labels and image.editor and (labels.is_edited or image.editor.history.past):
            image.is_confirmed = labels.is_edited = True
        if labels and image.is_confirmed:
            labels.image = image.layer

    def _reader(self, image: ProjectImage) -> Reader:
        assert isinstance(image, LayerImage)
        data, describe = image.source.capture(), image.describer()
        store = image.store if image.is_confirmed else self._store.new_image(image.name)
        problem = image.labels and not image.editor and shapes_differ(image.source, image.labels)

        def read(options: ReadOptions) -> OpenImage:
            if problem and image.is_confirmed:
                raise problem
            return OpenImage(data.stack, store.read(options, data.stack.extent), describe(), data)

        return read

    def _save_edit(self, image: ProjectImage, kind: str, drawn: Drawn, before: Drawn) -> None:
        assert isinstance(image, LayerImage)
        image.store.put(kind, drawn, before)
        self._save(image)

    def _save(self, image: LayerImage, *, is_wanted: bool = False) -> None:
        if not (image.labels and image.editor):
            return
        image.labels.is_edited |= (has_steps := bool(image.editor.history.past))
        # What a layer had at first may be saved already, which only looking it up tells.
        is_new = image.labels.is_edited and self.look_ups.is_done.get(image.source.layer, False)
        is_saved = image.store in self._store.images
        is_wanted |= is_new or bool(image.trained_with)
        if is_saved or has_steps or (is_wanted and not image.store.is_empty):
            image.store.describe = image.describer()
            self._store.save(image.store)

    def _take_unvisited(self, layer: ImageLayer, found: Findings) -> None:
        if all(layer not in image.source.layers for image in self._known):
            self._take_look(self._image_of(layer), found)

    def _take_look(self, image: LayerImage, found: Findings) -> None:
        layer, same, earlier = image.source.layer, found.same, found.earlier
        layer.in_file = layer.in_file or found.in_file
        if (axes := axes_in_file(layer)) and "C" not in axes:  # channels wait until labels are made
            layer.axes = layer.axes or axes
        if layer not in self._layers or image not in self._known:
            self.look_ups.is_done.pop(layer, None)
            return
        if same and same.labels and not image.is_confirmed:  # it has been opened again
            labels, store, image.is_confirmed = same.labels, same.store, same.is_confirmed
            self._set_labels(image, labels, store)
            if labels not in self._layers and not store.is_empty:
                labels.revision = 0
                self._layers.append(labels)
        for each in (x for x in earlier if all(x.store is not y.store for y in self._known)):
            self._restore(image, each)
        self.update()
        self.look_ups.finish(layer, found)
        if all(each.store is not image.store for each in earlier):
            self._save(image)
        if found.problems:
            raise BadInput("\n".join(found.problems))

    def _restore(self, image: LayerImage, earlier: EarlierStrokes) -> None:
        is_open = list(self._layers)
        labels = earlier.layer_for(image, self._layers, self._known)
        is_picked = image.labels in (None, labels)
        if is_picked and image.store not in self._store.images:
            self._set_labels(image, labels, earlier.store)
            image.is_confirmed = True
            if earlier.project:
                self.restored.emit(earlier.project)
        else:
            self._stores.setdefault(labels, (id(image.layer), earlier.store))
        if labels not in is_open:
            self._messages.note(
                f"Your earlier strokes on this image are back, in the layer {labels.name!r}."
                + ("" if is_picked else " To train on them, choose it under Labels.")
            )
