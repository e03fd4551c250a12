"""Looking up each open image once, in turn, among the projects of earlier windows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary, WeakSet

from psygnal import Signal

from livetrain._project.images.earlier_strokes import Findings, look_up
from livetrain._project.images.layer_image import LayerImage
from livetrain._project.layers import ImageLayer, LayerList
from livetrain._project.scheduler import Scheduler
from livetrain._project.settings import Settings
from livetrain._project.storage.record import ProjectRecord
from livetrain._project.storage.store import ProjectStore

_KEY = "look up"


class LookUps:
    """The images that the user has gone to come first.

    Attributes
    ----------
    is_done : mapping
        For the layer of each such image, once its look-up has begun.
    unvisited : set
        The other layers that have been looked up.
    """

    explored = Signal(ProjectRecord, str)  # the last project that has had an image, and its key

    def __init__(
        self, layers: LayerList, store: ProjectStore, settings: Settings, scheduler: Scheduler
    ) -> None:
        self.is_done, self.unvisited = WeakKeyDictionary[ImageLayer, bool](), WeakSet[ImageLayer]()
        self._layers, self._store = layers, store
        self._settings, self._scheduler = settings, scheduler
        self._recorded, self._keys = WeakSet[ImageLayer](), set[str]()

    def poll(
        self,
        known: Sequence[LayerImage],
        take: Callable[[LayerImage, Findings], None],
        take_unvisited: Callable[[ImageLayer, Findings], None],
    ) -> None:
        def take_if_wanted(layer: ImageLayer, found: Findings) -> None:
            """Work on another task stays away, and a copy of an image gets none."""
            project = found.earlier[0].project if found.earlier else None
            kind = project.settings.kind if project and project.settings else None
            if kind == self._settings.kind and found.key not in self._keys:
                take_unvisited(layer, found)

        if _KEY in self._scheduler:
            return
        own = {x.source.layer: x for x in known if x.layer in self._layers}
        in_use = {layer for image in known for layer in image.source.layers}
        others = (x for x in self._layers.images if x not in in_use and x not in self.unvisited)
        if layer := next((x for x in own if x not in self.is_done), None):
            self.is_done[layer], then = False, partial(take, own[layer])
        elif layer := next(others, None):
            self.unvisited.add(layer)
            then = partial(take_if_wanted, layer)
        else:
            return
        gone = [x for x in known if x.layer not in self._layers or x.source.is_partial]
        look = partial(look_up, layer, gone, self._store, self._settings.read_options)
        self._scheduler.submit(_KEY, look, then)

    def finish(self, layer: ImageLayer, found: Findings) -> None:
        if found.explored and found.key not in self._keys:
            self.explored.emit(found.explored, found.key)
        self._keys.add(found.key)
        self.is_done[layer] = True

    def leave_record(self, image: LayerImage) -> None:
        """Let a later window find this project by an image, also if that has no labels."""
        if image.layer not in self._recorded:
            self._recorded.add(image.layer)
            store = self._store.new_image(image.name)
            store.describe = replace(image, store=store, labels=None).describer()
            self._store.save(store)
