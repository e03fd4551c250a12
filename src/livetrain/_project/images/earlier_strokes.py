"""Finding what was painted on an image, when it was last open as a layer. It blocks."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from livetrain._control import BadInput
from livetrain._drawing.packed import PackedLabels
from livetrain._migrations.drafts import take_in_drafts
from livetrain._project.layers import ImageLayer, Source
from livetrain._project.messages import text_of
from livetrain._project.settings import ReadOptions
from livetrain._project.storage.catalog import data_folder, projects_of_layers
from livetrain._project.storage.record import ProjectRecord
from livetrain._project.storage.store import ImageStore, ProjectStore

RESTORED = " (restored)"


class EarlierStrokes(NamedTuple):
    """``store`` is in this project, but may not be saved yet. ``project`` is where it is from."""

    name: str
    strokes: PackedLabels
    store: ImageStore
    project: ProjectRecord | None


def find_earlier_strokes(
    layer: ImageLayer, project: ProjectStore, own: Sequence[ImageStore], options: ReadOptions
) -> tuple[list[EarlierStrokes], list[str]]:
    """Return the latest strokes of each Labels layer that an image has had, and any problems."""
    digest = Source([layer]).capture().digest
    problems = take_in_drafts(data_folder(), layer.name, layer.data, layer.shape, digest)
    others = (path for path in projects_of_layers() if path != project.path)
    stored = sorted((x for path in others for x in ImageStore.all_in(path)), key=_last_saved)
    latest = {}
    for store in (*stored, *sorted(own, key=_last_saved)):
        if (record := store.record) and record.layers and (record.layers.is_edited or store in own):
            is_same = record.digest == digest and (digest or record.name == layer.name)
            if is_same and record.shape in (layer.shape, layer.shape[1:]):
                latest[record.layers.labels.removesuffix(RESTORED)] = store, record.shape
    found = []
    for name, (store, shape) in latest.items():
        try:
            copy = store if store in own else project.new_image(layer.name)
            if store not in own:
                copy.copy_from(store)
            strokes, record_there = copy.read(options, shape).strokes, _record_in(store.folder)
            found += [EarlierStrokes(name, strokes, copy, record_there)] * (not copy.is_empty)
        except BadInput as error:
            problems.append(text_of(error))
    return found[::-1], problems


def _last_saved(store: ImageStore) -> int:
    with suppress(OSError, ValueError):
        return max(file.stat().st_mtime_ns for file in store.folder.iterdir())
    return 0


def _record_in(labels: Path) -> ProjectRecord | None:
    with suppress(Exception):  # the strokes are of use without it
        return ProjectRecord.read(labels.parents[1])
    return None
