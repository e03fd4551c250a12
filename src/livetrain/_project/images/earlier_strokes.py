"""Finding what is known of an image that is opened as a layer."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from livetrain._control import BadInput
from livetrain._drawing.packed import PackedLabels
from livetrain._io.stack import Stack
from livetrain._migrations.drafts import take_in_drafts
from livetrain._project.images.axes import read_file
from livetrain._project.images.layer_image import LayerImage
from livetrain._project.layers import ImageLayer, LabelsLayer, LayerList, Source
from livetrain._project.messages import text_of
from livetrain._project.settings import ReadOptions
from livetrain._project.storage.catalog import data_folder, projects_of_layers
from livetrain._project.storage.labels import ImageStore, latest_time
from livetrain._project.storage.record import PROJECT_FILE, ProjectRecord
from livetrain._project.storage.store import ProjectStore

_RESTORED = " (restored)"
_MOST = 4  # Labels layers that come back for one image


class EarlierStrokes(NamedTuple):
    """``store`` is in this project, but may not be saved yet. ``project`` is where it is from."""

    name: str
    strokes: PackedLabels
    store: ImageStore
    project: ProjectRecord | None

    def layer_for(
        self, image: LayerImage, layers: LayerList, images: Sequence[LayerImage]
    ) -> LabelsLayer:
        """Return an open layer that has these strokes, or else add one. For the GUI thread."""
        taken = [x.labels for x in images if x is not image and x.is_confirmed]
        free = (x for x in layers.labels if x not in taken)
        if not (labels := next((x for x in free if x.has_same_data(self.strokes)), None)):
            lacks_axis = self.strokes.shape != image.layer.shape
            geometry = Source([image.layer], channels_first=lacks_axis).geometry
            labels = LabelsLayer(self.name, self.strokes.unpack(), geometry, origin="saved")
            layers.append(labels)
        labels.image = image.layer
        return labels


class Findings(NamedTuple):
    """What its file says, the closed image with the same pixels, and its latest strokes first.

    ``key`` is its digest, or else its name. ``explored`` is the latest project that has worked on
    it, also if that has no labels for it.
    """

    key: str
    in_file: Stack | None
    same: LayerImage | None
    earlier: list[EarlierStrokes]
    explored: ProjectRecord | None
    problems: list[str]


def look_up(
    layer: ImageLayer, gone: Sequence[LayerImage], project: ProjectStore, options: ReadOptions
) -> Findings:
    """Blocks."""

    def is_same(their_digest: str, name: str) -> bool:
        return their_digest == digest and bool(digest or name == layer.name)

    def fits(store: ImageStore) -> bool:
        if not ((record := store.record) and record.layers):
            return False
        is_meant = record.layers.is_edited or store.is_empty or store in own
        has_shape = record.shape in (layer.shape, layer.shape[1:])
        return is_meant and has_shape and is_same(record.digest, record.name)

    digest, own = Source([layer]).capture().digest, list(project.images)
    problems = take_in_drafts(data_folder(), layer.name, layer.data, layer.shape, digest)
    others = (ProjectStore(path).load() for path in projects_of_layers() if path != project.path)
    stores, earlier = list(filter(fits, [*own, *(x for each in others for x in each.images)])), []
    for store in _latest(stores, own)[:_MOST]:
        assert store.record
        assert store.record.layers
        name, copy = store.record.layers.labels.removesuffix(_RESTORED) + _RESTORED, store
        try:
            if store not in own:
                (copy := project.new_image(layer.name)).copy_from(store)
            strokes = copy.read(options, store.record.shape).strokes
            earlier.append(EarlierStrokes(name, strokes, copy, _project_of(store)))
        except BadInput as error:
            problems.append(text_of(error))
    same = (x for x in gone if x.layer is not layer and x.data and is_same(x.data.digest, x.name))
    in_file = read_file(layer.file, layer.shape) if layer.file else None
    last = max((x for x in stores if x not in own), key=_project_saved_at, default=None)
    explored = _project_of(last) if last else None
    return Findings(digest or layer.name, in_file, next(same, None), earlier, explored, problems)


def _latest(stores: Sequence[ImageStore], own: Sequence[ImageStore]) -> list[ImageStore]:
    """Leave out the labels that have been carried on in a copy, unless they have changed since.

    Save as keeps the names, so several may have one. The open project's own come before all others.
    """
    times, copied = {store: store.last_changed() for store in stores}, dict[str, int]()
    for name, time in (origin for store in stores for origin in store.origins.items()):
        copied[name] = max(time, copied.get(name, 0))

    def is_carried_on(store: ImageStore) -> bool:
        then = copied.get(store.name, -1)
        return times[store] == then or (times[store] < then and store not in own)

    by_name = {x.name: x for x in sorted(stores, key=lambda x: (x in own, x.last_saved()))}
    latest = (x for x in by_name.values() if not (x.is_empty or is_carried_on(x)))
    return sorted(latest, key=lambda x: (x in own, times[x]), reverse=True)


def _project_saved_at(store: ImageStore) -> int:
    return latest_time([store.folder.parents[1] / PROJECT_FILE])


def _project_of(store: ImageStore) -> ProjectRecord | None:
    with suppress(Exception):  # the strokes are of use without it
        return ProjectRecord.read(store.folder.parents[1])
    return None
