"""``livetrain inspect``. It needs torch only to try the labels on a recipe."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import typer

from livetrain._cli.progress import note
from livetrain._cli.terminal import text_of
from livetrain._control import BadInput
from livetrain._datasets.datasets import (
    LabelledImage,
    open_file,
    open_readable,
)
from livetrain._datasets.label_values.objects_or_classes import MANY_CLASSES
from livetrain._datasets.notes import notes_on, notes_on_pairs, with_note_on_no_data
from livetrain._datasets.pairing import Pairs, list_images, pair
from livetrain._io.axes import AxisHints
from livetrain._io.batches import Batch, describe_problem
from livetrain._io.sequences import grouped
from livetrain._io.stack import Stack, describe
from livetrain._jobs import as_training_data, check_labels, open_pairs
from livetrain.recipes import RecipeConfig, TaskSettings

Row = dict[str, Any]

_VALUES_SHOWN = 12


def inspect_images(images: Path, axes: str | None, *, stack: bool, as_json: bool) -> None:
    """Say how each file is read. Bad files are listed at the end."""
    listing, rows, noted, batch = list_images(images), list[Row](), list[Stack](), Batch()
    for file in grouped(listing.files) if stack else listing.files:
        with batch.working_on(file):
            series = open_file(file, AxisHints(axes))
            rows += [_row(file, image) for image in series]
            noted += [with_note_on_no_data(image, "They do not count.") for image in series]
    _report(rows, [*notes_on(noted), *listing.notes()], batch.problems, as_json=as_json)


def inspect_pairs(config: RecipeConfig, *, may_be_objects: bool, as_json: bool) -> None:
    """Say how images and labels are read, and refuse them if ``train`` would."""
    if config.recipe.labels == "images":
        return _inspect_targets(config, as_json=as_json)
    pairs = pair(Path(config.images), Path(config.labels), stack=config.stack).checked()
    rows, found, problems = _read(pairs, config)
    notes = list[str]()
    if may_be_objects and _are_objects(rows, found):
        config = replace(config, kind="instance")
        rows, found, problems = _read(pairs, config)
        notes.append("The labels look like objects, so they are checked for --task instance.")
    _report(rows, [*notes_on_pairs(found, pairs), *notes], problems, as_json=as_json)
    check_labels(found, config, config.recipe.labels == "objects")
    return _try_recipe(found, config)


def _inspect_targets(config: RecipeConfig, *, as_json: bool) -> None:
    found, notes = open_pairs(
        Path(config.images), Path(config.labels), config, config.axes, False, ()
    )
    rows = [_row(each.path, each.image) | {"target": str(each.labels_path)} for each in found]
    _report(rows, notes, [], as_json=as_json)
    _try_recipe(found, config)


def _try_recipe(found: Sequence[LabelledImage], config: RecipeConfig) -> None:
    data = as_training_data(found, config)
    note(*data.notes)
    config.recipe.make_task(data.training, TaskSettings(validation=data.validation, device="cpu"))


def _read(pairs: Pairs, config: RecipeConfig) -> tuple[list[Row], list[LabelledImage], list[str]]:
    as_objects, hints = config.recipe.labels == "objects", AxisHints(config.axes)
    found, errors = open_readable(
        pairs,
        hints,
        as_objects=as_objects,
        background_value=config.background_value,
        ignore=config.ignore,
    )
    rows = []
    for each in found:
        try:
            labels = {"labels": str(each.labels_path), "values": each.labels.counted_values}
            rows.append(_row(each.path, each.image) | labels)
        except Exception as error:
            errors[each.path] = error
    return (
        rows,
        [each for each in found if each.path not in errors],
        [describe_problem(*each) for each in errors.items()],
    )


def _are_objects(rows: Sequence[Row], found: Sequence[LabelledImage]) -> bool:
    if holds := {each.labels.prediction.holds for each in found if each.labels.prediction} - {None}:
        return "objects" in holds
    values = {value for row in rows for value in row["values"] if value}
    outlines = [each.labels for each in found if each.labels.kind == "rois"]
    return len(values) > MANY_CLASSES or not all(each.has_classes for each in outlines)


def _report(rows: list[Row], notes: list[str], problems: list[str], *, as_json: bool) -> None:
    rows = list(_with_series(rows))
    typer.echo(json.dumps(rows) if as_json else "\n".join(map(_as_text, rows)))
    note(*notes)
    if problems:
        raise BadInput("\n".join(map(text_of, problems)))


def _row(file: Path, image: Stack) -> Row:
    image.normaliser  # noqa: B018  Reads the image or a sample, and so finds damage.
    return {
        "image": str(file),
        "axes": image.axes,
        "shape": list(map(int, image.pixels.shape)),
        "dtype": image.pixels.dtype.name,
        "spacing": dict(image.spacing),
        "unit": image.unit,
    }


def _with_series(rows: Sequence[Row]) -> Iterator[Row]:
    """Number the rows of each file that has several."""
    totals, seen = Counter(row["image"] for row in rows), Counter[str]()
    for row in rows:
        seen[file := row["image"]] += 1
        yield {"image": file, "series": seen[file]} | row if totals[file] > 1 else row


def _as_text(row: Row) -> str:
    series = f", series {row['series']}" if "series" in row else ""
    text = f"{row['image']}{series}\n  {row['axes']}  {describe(row['shape'])}  {row['dtype']}"
    for axis, step in row["spacing"].items():
        text += f"  {axis} {step:.4g} {'s' if axis == 'T' else row['unit'] or ''}".rstrip()
    if "labels" in row:
        values = row["values"]
        shown = ", ".join(map(str, values[:_VALUES_SHOWN])) + ", …" * (len(values) > _VALUES_SHOWN)
        text += f"\n  {row['labels']}: {len(values)} values ({shown})"
    if "target" in row:
        text += f"\n  with {row['target']}"
    return text
