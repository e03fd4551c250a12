"""The layers of a run that is opened: those that are open already, or copies from its folder.

All of it blocks.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

import livetrain as lt
from livetrain._control import BadInput, parse_json
from livetrain._datasets.examples import Example
from livetrain._datasets.pairing import find_images, pair
from livetrain._drawing.drawn import Drawn
from livetrain._drawing.object_labels import INSIDE, LOOSE_INSIDE, objects_in, unpacked
from livetrain._drawing.packed import PackedLabels
from livetrain._io.normalising import Normaliser
from livetrain._io.opening import open_images
from livetrain._io.regions import Box, box_at, padded
from livetrain._jobs import PieceFolder
from livetrain._migrations.dock_runs import images_in_settings, with_loose_strokes
from livetrain._project.layers import ImageLayer, Source, layers_for, source_for
from livetrain._project.settings import Settings
from livetrain._project.storage.labels import ImageStore
from livetrain._project.storage.record import ImageRecord
from livetrain._project.storage.store import ProjectStore
from livetrain.recipes import RecipeConfig

IMAGES_FILE = "images.json"


class RunImage(NamedTuple):
    """An image of a run. One that it has learnt from layers has a record and labels."""

    source: Source
    record: ImageRecord | None = None
    store: ImageStore | None = None
    strokes: PackedLabels | None = None


def records_of(run: "lt.Run") -> list[ImageRecord]:
    """Return the images of a run's pieces, by their number."""
    try:
        if (file := run.path / IMAGES_FILE).exists():
            return parse_json(list[ImageRecord], file.read_bytes())
        return [ImageRecord(**each) for each in images_in_settings(run.settings)]
    except (ValueError, OSError) as error:
        raise BadInput(f"The list of images in {run.path} is damaged. Restore the run.") from error


def read_run_images(
    folder: Path, opened: Sequence[ImageLayer], project: ProjectStore
) -> list[RunImage]:
    """The project's labels win over the run's copies. A run on files gives its first image."""
    run = lt.load_run(folder, weights=False)
    config, records = RecipeConfig.of(run), records_of(run)
    if not any(record.layers for record in records):
        images, masks = folder / config.images, folder / config.labels
        file = pair(images, masks).matched[0][0] if config.labels else find_images(images)[0]
        image = open_images(file, config.hints(config.axes))[0]
        is_open = any(x.piece and x.piece.name == image.name for x in opened)
        return [] if is_open else [RunImage(source_for(image, Path(image.name).stem))]
    (settings := Settings()).take_config(config, keeps_strokes=False)
    options, pieces = settings.read_options, PieceFolder(folder).read(config.ndim or 2)
    own = {name: store for store in project.images for name in store.origins}
    own |= {store.name: store for store in project.images}
    found = list[RunImage]()
    for number, record in enumerate(records):
        parts = {key: x for key, x in pieces.items() if key.image == number}
        boxes = [box_at(key.start, padded(x.shape, len(key.start), 1)) for key, x in parts.items()]
        if not (parts and record.layers):
            continue
        free = [layer for layer in opened if all(layer not in x.source.layers for x in found)]
        placed = list(zip(boxes, parts.values(), strict=True))
        if not (store := own.get(origin := record.id or f"image {number} of a run")):
            labels = [with_loose_strokes(folder, config, x) for x in parts.values()]
            drawn = _drawn(
                record, boxes, labels, has_objects=options.finds_objects and config.sparse
            )
            (store := project.new_image(record.name)).put(options.kind, drawn, Drawn())
            store.origins = {origin: 0}
        source = _among(free, record, *placed[0]) or _rebuilt(record, placed)
        found.append(RunImage(source, record, store, store.read(options, record.shape).strokes))
    return found


def _among(
    opened: Sequence[ImageLayer], record: ImageRecord, box: Box, piece: Example
) -> Source | None:
    assert record.layers
    names, by_name = record.layers.images, {layer.name: layer for layer in opened}
    groups = [[by_name[name] for name in names]] if set(names) <= set(by_name) else []
    groups += [[layer] for layer in opened] + [list(x.siblings) for x in opened if x.siblings]
    for layers in groups:
        source = Source(layers, channels_first=record.layers.channels_first and len(layers) == 1)
        with suppress(BadInput):
            pixels = source.capture().stack.read(box) if source.shape == record.shape else ()
            if np.array_equal(np.ravel(pixels), piece.read_image().ravel(), equal_nan=True):
                return source
    return None


def _rebuilt(record: ImageRecord, placed: Sequence[tuple[Box, Example]]) -> Source:
    assert record.layers
    first = placed[0][1].image
    pixels = np.zeros((first.channels, *record.shape), first.pixels.dtype)
    for box, piece in placed:
        pixels[:, *box] = piece.read_image().reshape(pixels[:, *box].shape)
    geometry = {key: np.array(value) for key, value in record.layers.geometry.items()}
    layers = layers_for(pixels, record.layers.images, geometry, rgb=record.layers.rgb)
    is_partial = sum(math.prod(piece.shape) for _, piece in placed) < math.prod(record.shape)
    for layer in layers:
        layer.piece, layer.digest = first, record.digest
        own = slice(None) if layer.channel is None else slice(layer.channel, layer.channel + 1)
        if is_partial:
            layer.known_range = Normaliser(first.normaliser.low[own], first.normaliser.high[own])
    return Source(layers)


def _drawn(
    record: ImageRecord, boxes: Sequence[Box], labels: Sequence[np.ndarray], *, has_objects: bool
) -> Drawn:
    """Take apart what `Drawn.training_labels` has put together."""

    def joined(parts: Sequence[np.ndarray], dtype: np.dtype) -> PackedLabels:
        packed = PackedLabels(record.shape, dtype)
        for box, part in zip(boxes, parts, strict=True):
            packed = packed.with_part(box, part.reshape(padded(part.shape, len(box), 1)))
        return packed

    small = np.dtype(np.uint8)
    if not has_objects:
        return Drawn(strokes=joined(labels, np.result_type(*labels)))
    painted, shapes = zip(*map(unpacked, labels), strict=True)
    strokes = joined([np.where(x == LOOSE_INSIDE, INSIDE, x) for x in painted], small)
    checked = np.ones(record.shape[:-2], bool)
    whole_planes = np.zeros_like(checked)
    for box, part in zip(boxes, shapes, strict=True):
        checked[box[:-2]] &= part.all()
        whole_planes[box[:-2]] = True
    kept = joined(list(map(objects_in, shapes)), np.dtype(np.uint32))
    drawn = Drawn(
        strokes=strokes, loose=joined([INSIDE * (x == LOOSE_INSIDE) for x in painted], small)
    )
    checked &= whole_planes
    if kept.tiles or checked.any():
        return replace(
            drawn, kept=kept, settled=strokes, checked=checked if checked.any() else None
        )
    return drawn
