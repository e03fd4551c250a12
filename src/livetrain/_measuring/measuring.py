"""Measuring one labelled image."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from livetrain._control import BadInput, Remedy, Setting
from livetrain._datasets.labels import LabelImage
from livetrain._io.fingerprint import digest_of
from livetrain._io.stack import Stack
from livetrain._measuring.columns import Columns, MeasuredFrame, joined, measure_frame
from livetrain._measuring.frames import Frame, dimensions_of, frames_of, with_shape_of
from livetrain._measuring.kinds import Kinds, by_stain
from livetrain._measuring.outlines import writing_outlines
from livetrain._measuring.relabelling import separate_objects
from livetrain._measuring.settings import MeasureSettings
from livetrain._measuring.tracks import tracks_of


class Beside(NamedTuple):
    """Other labels of an image: to count ``inside`` its own, and the ``region`` to measure."""

    inside: Mapping[str, Any] = {}
    region: Any = None


def measure(
    image: Stack, labels: Any, settings: MeasureSettings, *, with_shapes: bool = True
) -> Columns:
    """Return the columns of ``objects.csv`` for one image, but for ``image``. Blocks.

    ``labels`` is sliced like an array, and has ``image.extent`` as its shape. The shape figures
    take most of the time, so leave them out for a count.
    """
    with measuring(image, labels, settings, lambda done: None, with_shapes=with_shapes) as measured:
        return joined(measured)


@contextmanager
def measuring(
    image: Stack,
    labels: Any,
    settings: MeasureSettings,
    progress: Callable[[float], object],
    outlines: Path | None = None,
    *,
    with_shapes: bool = True,
    beside: Beside | None = None,
) -> Iterator[list[MeasuredFrame]]:
    """Measure each frame, and write any ``outlines``. Their labels can be read inside the block."""
    image, measured = with_shape_of(image, labels), list[MeasuredFrame]()

    def report(fraction: float) -> None:
        progress((len(measured) + fraction) / len(frames))

    inside, region = beside or Beside()
    ndim = dimensions_of(image, slicewise=settings.slicewise)
    is_tracked = settings.track and settings.as_objects and _is_a_film(image)
    ignored = labels.is_ignored if isinstance(labels, LabelImage) else None
    with ExitStack() as arrays:
        inside = {
            name: arrays.enter_context(separate_objects(x, ndim)) for name, x in inside.items()
        }
        if settings.as_objects:
            labels = arrays.enter_context(separate_objects(labels, ndim))
        frames = frames_of(image, labels, slicewise=settings.slicewise)
        is_clipped = region is not None and not settings.as_objects
        frames = [replace(x, region=region, is_clipped=is_clipped, ignored=ignored) for x in frames]
        with ExitStack() as files:
            add = None
            if outlines:
                add = files.enter_context(writing_outlines(outlines, image, settings))
            for frame in frames:
                measured.append(
                    measure_frame(
                        frame, settings, report, add, with_shapes=with_shapes, inside=inside
                    )
                )
        if is_tracked:
            measured[:] = _with_tracks(measured)
        kinds = settings.kinds if settings.as_objects else None
        if kinds and kinds.is_learnt and kinds.fits(measured[0].frame.unit):
            measured[:] = _with_kinds(measured, kinds)
        yield measured


def _is_a_film(image: Stack) -> bool:
    """Refuse a stack with no time, whose slices may be frames."""
    if "T" not in image.order and len(image.extent) > 2 and math.prod(image.extent[:-2]) > 1:
        raise BadInput(
            f"Tracks need time, but {image.name} has the axes {image.axes}, with no T.",
            Remedy("If its slices are frames, {}.", Setting.AXES, image.axes.replace("Z", "T")),
        )
    return "T" in image.order


def _with_tracks(measured: list[MeasuredFrame]) -> list[MeasuredFrame]:
    """Slices that are measured by themselves are films by themselves."""
    films, tracked, highest = defaultdict[object, list[MeasuredFrame]](list), {}, 0
    for each in measured:
        films[tuple(at for axis, at in each.frame.position.items() if axis != "T")].append(each)
    for film in films.values():
        names = [f"centroid_{axis.lower()}" for axis in film[0].frame.axes]
        centres = [np.column_stack([each.columns[name] for name in names]) for each in film]
        field = (np.subtract(film[0].frame.shape, 1) * film[0].frame.spacing)[-2:]
        found = tracks_of(centres, [each.columns["equivalent_diameter"] for each in film], field)
        for each, (own, parents) in zip(film, found, strict=True):
            tracked[each.frame] = each.with_columns(
                track=own + highest, parent_track=parents + highest
            )
        highest += max(own.max(initial=0) for own, _ in found)
    return [tracked[each.frame] for each in measured]


def _with_kinds(measured: list[MeasuredFrame], kinds: Kinds) -> Iterator[MeasuredFrame]:
    image = measured[0].frame.image
    digest = digest_of(image)
    found, certainty = kinds.judge(by_stain(joined(measured), image.channel_names))
    ends = np.cumsum([len(each.columns["label"]) for each in measured])[:-1]
    for each, own, sure in zip(
        measured, np.split(found, ends), np.split(certainty, ends), strict=True
    ):
        kinds.overrule(digest, partial(_rows_at, each), own, sure)
        yield each.with_columns(kind=own, kind_certainty=sure)


def _rows_at(measured: MeasuredFrame, point: tuple[int, ...]) -> Any:
    return measured.columns["label"] == measured.frame.label_at(point)


def check_units(images: Iterable[Stack], settings: MeasureSettings) -> None:
    """Refuse size limits or a ring that would mean another size in each file, or open nothing."""
    if not (settings.as_objects and (settings.limits_size or settings.ring)):
        return
    what = "A size limit" if settings.limits_size else "A ring's width"
    without = "smallest and largest size" if settings.limits_size else "ring"
    first = dict[str, str]()
    for image in images:
        ndim = dimensions_of(image, slicewise=settings.slicewise)
        frame = Frame(image, None, (0,) * (len(image.extent) - ndim))
        sizes = f"{frame.size_name}s in {frame.size_unit}"
        lengths = f"lengths in {frame.size_unit.rstrip('²³')}"
        first.setdefault(sizes if settings.limits_size else lengths, image.name)
        if len(first) > 1:
            listed = ", but ".join(f"{name} has {sizes}" for sizes, name in first.items())
            raise BadInput(
                f"{what} cannot hold for all these images: {listed}. Measure each kind by "
                f"itself, give all a pixel size in one unit, or set no {without}."
            )


def notes_on_measuring(measured: list[MeasuredFrame], settings: MeasureSettings) -> list[str]:
    """Say what the user should know about an image's rows, in words that follow its name."""
    frame, notes = measured[0].frame, []
    if not frame.is_calibrated and frame.image.spacing.keys() & set(frame.axes):
        lacking = " and ".join(axis for axis in frame.axes if axis not in frame.image.spacing)
        notes.append(f"is not calibrated along {lacking}, so it is measured in pixels.")
    if settings.kinds and not settings.kinds.fits(frame.unit):
        notes.append(
            f"has no kinds, because they were not learnt from sizes in its unit ({frame.unit}). "
            "Calibrate all images alike, or mark some of its objects too."
        )
    if settings.track and settings.as_objects and not _is_a_film(frame.image):
        notes.append("is no film, so it has no tracks. Save the frames of a film in one file.")
    outlined = {x.frame for x in frame.outlines.outlines} if frame.outlines else ()
    if len(outlined) == 1 and len(measured) > 1:
        notes.append(
            f"has outlines on only one of its {len(measured)} planes, so the others count as "
            "empty. To measure the same places on all, copy the outlines to each."
        )
    if any(np.isnan(each.columns.get("axis_major_length", 0)).any() for each in measured):
        notes.append("has objects that are too large for shape figures. These are left empty.")
    return notes
