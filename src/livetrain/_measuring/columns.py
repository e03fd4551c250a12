"""Measuring a frame's objects or classes, and summing them up."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._io.regions import Box
from livetrain._measuring.frames import Frame
from livetrain._measuring.masks import LargeMask, Mask, in_groups, masks_of
from livetrain._measuring.settings import MeasureSettings
from livetrain._measuring.shapes import SHAPE_COLUMNS, shape_figures
from livetrain._measuring.surroundings import (
    background_of,
    inside_of,
    pixels_in_region,
    region_size,
    rings_of,
)
from livetrain._measuring.totals import Totals, add_up, covered_by

Columns = dict[str, NDArray[Any]]
OnMasks = Callable[[Frame, Sequence[tuple[int, Box, Mask]]], object]

_ROUNDING = 1e-9  # 3 pixels of 0.1 must count as 0.3


@dataclass(frozen=True)
class MeasuredFrame:
    """A frame, with a row in ``columns`` for each object or class that is kept.

    ``covered`` is the number of pixels that they cover together, of the ``size`` that is measured.
    ``inside`` names the other labels that are counted in them.
    """

    frame: Frame
    columns: Columns
    covered: int
    size: int
    inside: tuple[str, ...] = ()
    background: Sequence[float] = ()

    @property
    def edited(self) -> list[int]:
        return self.columns["label"][self.columns["edited"] > 0].tolist()

    def with_edited(self, labels: Collection[int]) -> "MeasuredFrame":
        edited = np.isin(self.columns["label"], list(labels)).astype(np.uint8)
        return self.with_columns(edited=edited)

    def with_columns(self, **columns: NDArray[Any]) -> "MeasuredFrame":
        return replace(self, columns=self.columns | columns)


def measure_frame(
    frame: Frame,
    settings: MeasureSettings,
    progress: Callable[[float], object],
    on_masks: OnMasks | None = None,
    *,
    with_shapes: bool = True,
    inside: Mapping[str, Any] | None = None,
) -> MeasuredFrame:
    """Measure a frame. ``on_masks`` is given the label, box and mask of each row, in groups."""
    totals = add_up(frame, lambda done: progress(done / 2), with_zero=settings.measures_zero)
    if settings.as_objects:
        totals = totals.take(_passes_filters(frame, totals, settings))
    names = SHAPE_COLUMNS[len(frame.shape)] if settings.as_objects and with_shapes else ()
    shapes = np.full((len(names), totals.labels.size), np.nan)
    done = 0
    for group in in_groups(masks_of(frame, totals) if names or on_masks else ()):
        rows, masks = zip(*group, strict=True)
        if names and not isinstance(masks[0], LargeMask):
            shapes[:, rows] = np.transpose(shape_figures(masks, frame.spacing))
        if on_masks:
            on_masks(frame, [(int(totals.labels[row]), totals.box(row), x) for row, x in group])
        progress(0.5 + (done := done + len(group)) / totals.labels.size / 2)
    size, background = region_size(frame), list[float]()
    columns = _basics(frame, totals, settings, size) | _intensities(totals)
    if settings.as_objects:
        columns |= _of_objects(frame, totals) | dict(zip(names, shapes, strict=True))
    if settings.as_objects and settings.ring:
        background = background_of(frame, settings.ring)
        columns |= _of_rings(frame, totals, settings.ring, background)
    for name, other in (inside or {}).items():
        own = _of_inside(name, frame, totals, other, with_zero=settings.measures_zero)
        if taken := own.keys() & columns.keys():
            raise BadInput(
                f"The table has a column {min(taken)} already. Choose another name than {name}."
            )
        columns |= own
    covered = covered_by(frame, totals)
    return MeasuredFrame(frame, columns, covered, size, tuple(inside or ()), background)


def joined(measured: Sequence[MeasuredFrame]) -> Columns:
    """Return the rows of the frames of one image."""
    names = measured[0].columns
    return {name: np.concatenate([each.columns[name] for each in measured]) for name in names}


def summary(measured: Sequence[MeasuredFrame], settings: MeasureSettings) -> dict[str, Any]:
    """Return the count and the totals over frames of one image."""
    frame, columns = measured[0].frame, joined(measured)
    size, sizes = frame.size_name, columns[frame.size_name]
    image_size = sum(each.size for each in measured) * frame.pixel_size or math.nan
    row = {"count": sizes.size, f"total_{size}": sizes.sum()}
    if settings.as_objects:
        row[f"mean_{size}"] = sizes.mean() if sizes.size else math.nan
        covered = sum(each.covered for each in measured) * frame.pixel_size
        row |= {f"image_{size}": image_size, f"{size}_fraction": covered / image_size}
    else:
        row |= _of_classes(columns, size, image_size, settings)
    totals = (name for name in columns if name.startswith("total_intensity_"))
    row |= {"unit": frame.unit} | {name: columns[name].sum() for name in totals}
    medians = np.mean([each.background for each in measured], axis=0).tolist()
    row |= {f"background_intensity_{n}": median for n, median in enumerate(medians, 1)}
    counts = ~np.isin(columns["label"], settings.backgrounds)
    for name in measured[0].inside:
        row |= {x: columns[x][counts].sum() for x in (f"{name}_count", f"{name}_total_{size}")}
        row[f"{name}_{size}_fraction"] = row[f"{name}_total_{size}"] / (
            sizes[counts].sum() or math.nan
        )
    for kind in settings.kinds.names if settings.kinds and "kind" in columns else ():
        row[f"count_{kind}"] = count = int((columns["kind"] == kind).sum())
        row[f"share_{kind}"] = count / (sizes.size or math.nan)
    if "track" in columns and len(measured) > 1:
        row["tracks"] = len(set(columns["track"].tolist()))
        row["divisions"] = len({x for x in columns["parent_track"].tolist() if x > 0})
    return row


def _of_classes(
    columns: Columns, size: str, image_size: float, settings: MeasureSettings
) -> dict[str, float]:
    """Return each class's size and share, and the share of all but the background."""
    values = [*(each.value for each in settings.classes), *settings.values]
    sizes = columns[size]
    totals = {x: sizes[columns["class"] == x].sum() for x in map(settings.name_of, values)}
    backgrounds = settings.backgrounds
    share = sizes[~np.isin(columns["label"], backgrounds)].sum() / image_size
    if not backgrounds and share > 1 - _ROUNDING and len({*values, *columns["label"]}) > 1:
        share = math.nan  # each pixel has a class, and any of them may be the background
    return {
        **{f"total_{size}_{name}": total for name, total in totals.items()},
        f"image_{size}": image_size,
        f"{size}_fraction": share,
        **{f"{size}_fraction_{name}": total / image_size for name, total in totals.items()},
    }


def _passes_filters(frame: Frame, totals: Totals, settings: MeasureSettings) -> NDArray[np.bool_]:
    sizes = totals.pixels * frame.pixel_size
    passes = sizes >= settings.min_size * (1 - _ROUNDING)
    if settings.max_size is not None:
        passes &= sizes <= settings.max_size * (1 + _ROUNDING)
    if frame.region is not None:
        passes &= 2 * pixels_in_region(frame, totals.labels) >= totals.pixels
    return passes & ~_touches_edge(frame, totals) if settings.drop_edge else passes


def _touches_edge(frame: Frame, totals: Totals) -> NDArray[np.bool_]:
    beyond = np.subtract(frame.shape, totals.last.T + 1)
    return ((totals.first.T == 0) | (beyond == 0)).any(axis=1)


def _basics(frame: Frame, totals: Totals, settings: MeasureSettings, size: int) -> Columns:
    labels = totals.labels
    columns: Columns = {
        name: np.full(labels.size, at) for name, at in frame.position_columns.items()
    }
    columns["label"] = labels
    if not settings.as_objects or len(settings.classes) == 1:
        columns["class"] = np.array(list(map(settings.name_of, labels.tolist())), object)
    elif own := frame.object_classes:
        columns["class"] = np.array([own[x].name if x in own else "" for x in labels], object)
    columns[frame.size_name] = totals.pixels * frame.pixel_size
    columns["unit"] = np.full(labels.size, frame.unit, object)
    if not settings.as_objects:
        columns[f"{frame.size_name}_fraction"] = totals.pixels / size
    for axis, sums, step in zip(frame.axes, totals.position_sum, frame.spacing, strict=True):
        columns[f"centroid_{axis.lower()}"] = sums / totals.pixels * step
    return columns


def _intensities(totals: Totals) -> Columns:
    known = np.where(totals.known > 0, totals.known, np.nan)
    figures = {
        "mean": totals.intensity_sum / known,
        "std": np.sqrt(totals.squares / known),
        "min": totals.least,
        "max": totals.most,
        "total": totals.intensity_sum,
    }
    return {
        f"{name}_intensity_{channel}": column
        for name, by_channel in figures.items()
        for channel, column in enumerate(by_channel, 1)
    }


def _of_objects(frame: Frame, totals: Totals) -> Columns:
    ndim = len(frame.shape)
    return {
        "pixels": totals.pixels,
        "touches_edge": _touches_edge(frame, totals).astype(np.uint8),
        "equivalent_diameter": (2 * ndim * totals.pixels * frame.pixel_size / np.pi) ** (1 / ndim),
    }


def _of_rings(frame: Frame, totals: Totals, width: float, background: list[float]) -> Columns:
    rings, own = rings_of(frame, totals.labels, width), _intensities(totals)
    columns = {f"ring_{frame.size_name}": rings.pixels * frame.pixel_size}
    columns |= {f"ring_{name}": column for name, column in _intensities(rings).items()}
    for n in range(1, len(background) + 1):
        around = columns[f"ring_mean_intensity_{n}"]
        columns[f"ratio_to_ring_{n}"] = own[f"mean_intensity_{n}"] / np.where(
            around, around, np.nan
        )
    size = totals.labels.size
    return columns | {
        f"background_intensity_{n}": np.full(size, x) for n, x in enumerate(background, 1)
    }


def _of_inside(name: str, frame: Frame, totals: Totals, other: Any, *, with_zero: bool) -> Columns:
    counts, pixels = inside_of(frame, totals.labels, other, with_zero=with_zero)
    return {
        f"{name}_count": counts,
        f"{name}_total_{frame.size_name}": pixels * frame.pixel_size,
        f"{name}_{frame.size_name}_fraction": pixels / totals.pixels,
    }
