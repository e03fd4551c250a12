"""``livetrain measure``. It needs no torch."""

import colorsys
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import typer

from livetrain._cli.progress import counting, note
from livetrain._cli.signals import exiting_on_sigterm
from livetrain._control import BadInput
from livetrain._imaging.axes import AxisHints
from livetrain._imaging.classes import LabelClass
from livetrain._imaging.datasets import (
    Background,
    background_of,
    notes_on,
    open_pair,
    with_same_values,
)
from livetrain._imaging.pairing import Pairs, pair
from livetrain._jobs import Labelled, MeasureSettings, write_results

_CLASS = re.compile(r"(?:(-?\d{1,18})=)?(.+?)(#[0-9a-fA-F]{6})?", re.DOTALL)


@exiting_on_sigterm()
def measure(
    images: Path, labels: Path, out: Path, axes: str | None, classes: Sequence[str], **options: Any
) -> None:
    """Write tables and outlines. ``options`` are those of `MeasureSettings`."""
    settings = MeasureSettings(classes=_parse_classes(classes, options["as_objects"]), **options)
    is_filtered = settings.min_size or settings.max_size is not None or settings.drop_edge
    if is_filtered and not settings.as_objects:
        raise BadInput("Only objects are filtered by size and edge. Leave out --task semantic.")
    pairs, hints = pair(images, labels), AxisHints(axes)
    background = _background_of(pairs, hints)

    @contextmanager
    def open_file(name: str, image_file: Path, labels_file: Path) -> Iterator[list[Labelled]]:
        found = open_pair(image_file, labels_file, hints)
        found = with_same_values(found, background, as_objects=settings.as_objects)
        yield [Labelled(name, each.image, each.labels) for each in found]

    files = [(file.name, partial(open_file, file.name, file, mask)) for file, mask in pairs.matched]
    with counting("images", len(files)) as progress:
        problems, notes = write_results(files, out, settings, progress, inputs=[images, labels])
    note(*notes, *notes_on([], pairs))
    if problems:
        raise BadInput("\n".join([f"The results in {out} are not complete.", *problems]))
    outlines = " and outlines" if settings.outlines else ""
    typer.echo(f"Wrote objects.csv, images.csv{outlines} for {len(files)} images to {out}.")


def _background_of(pairs: Pairs, hints: AxisHints) -> Background:
    """Return what is 0 in the colour masks, which is decided for all of them, as in training."""
    found = set[Background]()
    for files in pairs.matched:
        with suppress(Exception):  # it fails again when it is measured, and is reported then
            found.add(background_of(open_pair(*files, hints)))
    return "black" if "black" in found else "white" if "white" in found else None


def _parse_classes(texts: Sequence[str], as_objects: bool) -> tuple[LabelClass, ...]:
    if as_objects and len(texts) > 1:
        raise BadInput("Objects are all of one class. Give one --class, or --task semantic.")
    classes: dict[int, LabelClass] = {}
    for text in texts:
        match = _CLASS.fullmatch(text)
        if not match or text.endswith("=") or not (match[1] or as_objects):
            raise BadInput(
                f"--class {text} is not understood. Give a label value and a name, and maybe a "
                "colour: --class 2=Axon, or --class 2=Axon#ff8800."
            )
        if (value := int(match[1] or 1)) in classes:
            raise BadInput(f"--class names label {value} twice. Give it one name.")
        classes[value] = LabelClass(value, match[2], match[3] or _colour_for(value))
    return tuple(classes.values())


def _colour_for(value: int) -> str:
    hue = value * 0.382 % 1  # the golden angle, which keeps neighbouring values far apart
    return "#" + bytes(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.8, 1)).hex()
