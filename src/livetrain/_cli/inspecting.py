"""``livetrain inspect``. It needs no torch."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from livetrain._cli.progress import note
from livetrain._control import BadInput
from livetrain._imaging.axes import AxisHints
from livetrain._imaging.batches import describe_problem
from livetrain._imaging.datasets import (
    LabelledImage,
    background_of,
    notes_on,
    open_pair,
    with_same_values,
)
from livetrain._imaging.examples import pieces, values_in
from livetrain._imaging.opening import open_images
from livetrain._imaging.pairing import find_images, pair
from livetrain._imaging.stack import Stack, describe

_VALUES_SHOWN = 12


def inspect(images: Path, labels: Path | None, axes: str | None, *, as_json: bool) -> None:
    """Say how each file is read. Bad files are listed at the end."""
    pairs, hints = pair(images, labels) if labels else None, AxisHints(axes)
    problems, opened, rows = list[str](), list[Stack](), list[dict[str, Any]]()
    labelled = list[LabelledImage]()
    for file, labels_file in pairs.matched if pairs else ((f, None) for f in find_images(images)):
        try:
            found = open_pair(file, labels_file, hints) if labels_file else []
            stacks = [each.image for each in found] or open_images(file, hints)
            rows += list(_rows(file, stacks, found))
            opened += stacks
            labelled += found
        except Exception as error:
            problems.append(describe_problem(file, error))
    together = with_same_values(labelled, background_of(labelled), as_objects=False)
    for row, alone, each in zip(rows, labelled, together, strict=False):
        if each.labels.kind == "colours" and vars(each.labels) != vars(alone.labels):
            row["values"] = _values(each)
    typer.echo(json.dumps(rows) if as_json else "\n".join(map(_as_text, rows)))
    note(*notes_on(opened, pairs))
    if problems:
        raise BadInput("\n".join(problems))


def _rows(file: Path, images: list[Stack], found: list[LabelledImage]) -> Iterator[dict[str, Any]]:
    for index, image in enumerate(images):
        image.normaliser  # noqa: B018  Reads the image or a sample, and so refuses NaN.
        yield {
            "image": str(file),
            **({"series": index + 1} if len(images) > 1 else {}),
            "axes": image.axes,
            "shape": list(map(int, image.pixels.shape)),
            "dtype": image.pixels.dtype.name,
            "spacing": dict(image.spacing),
            "unit": image.unit,
        } | (
            {"labels": str(found[index].labels_path), "values": _values(found[index])}
            if found
            else {}
        )


def _values(each: LabelledImage) -> list[int]:
    cores = (piece.core for piece in pieces(each.labels.shape, 2))
    return sorted({value for core in cores for value in values_in(each.labels[core])})


def _as_text(row: dict[str, Any]) -> str:
    series = f", series {row['series']}" if "series" in row else ""
    text = f"{row['image']}{series}\n  {row['axes']}  {describe(row['shape'])}  {row['dtype']}"
    for axis, step in row["spacing"].items():
        text += f"  {axis} {step:.4g} {'s' if axis == 'T' else row['unit'] or ''}".rstrip()
    if "labels" in row:
        values = row["values"]
        shown = ", ".join(map(str, values[:_VALUES_SHOWN])) + ", …" * (len(values) > _VALUES_SHOWN)
        text += f"\n  {row['labels']}: {len(values)} values ({shown})"
    return text
