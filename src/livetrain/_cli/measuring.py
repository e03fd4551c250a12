"""``livetrain measure``. It needs no torch."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import typer

from livetrain._cli.beside import OtherLabels, kinds_in, parse_inside
from livetrain._cli.exported import Export
from livetrain._cli.label_sets import LabelSet, paired
from livetrain._cli.progress import counting, note
from livetrain._cli.signals import exiting_on_sigterm
from livetrain._cli.terminal import text_of
from livetrain._control import BadInput
from livetrain._datasets.datasets import LabelledImage, classes_of
from livetrain._datasets.folders import name_in
from livetrain._datasets.label_values.ambiguity import check_one_reading
from livetrain._datasets.label_values.objects_or_classes import MANY_CLASSES, are_objects
from livetrain._datasets.label_values.slices import numbered_by_slice
from livetrain._datasets.labels import Ignore
from livetrain._datasets.notes import notes_on, notes_on_ignoring, with_note_on_no_data
from livetrain._io.axes import AxisHints
from livetrain._io.classes import LabelClass, colour_for
from livetrain._io.sequences import as_one_file
from livetrain._jobs import (
    ImageEntry,
    Labelled,
    MeasureSettings,
    Opener,
    Provenance,
    check_units,
    write_results,
)
from livetrain._measuring.edits import Edits
from livetrain._measuring.frames import Frame

_CLASS = re.compile(r"(?:(-?\d{1,18})=)?(.+?)(#[0-9a-fA-F]{6})?", re.DOTALL)
_NO_DATA = "They are left out of the intensities."


@exiting_on_sigterm()
def measure(
    images: Path,
    labels: Path,
    out: Path,
    settings: MeasureSettings,
    *,
    axes: str | None,
    background: int | None,
    ignore: Ignore,
    stack: bool,
    as_objects: bool | None,
    classes: Sequence[str],
    inside: Sequence[str],
    region: Path | None,
    kinds: Path | None,
) -> None:
    """Write tables and outlines. With no ``as_objects``, the labels show what they are."""
    others, asks_for_tracks = parse_inside(inside), settings.track
    if kinds:
        learnt = kinds_in(kinds)
        settings = replace(settings, kinds=learnt, ring=settings.ring or learnt.ring)
    if export := Export.at(labels):
        if out.resolve() == export.folder.resolve():
            raise BadInput(
                f"{out} holds an export, with its report. Choose another folder for --out."
            )
        images, labels, axes = export.images_in(images), export.labels, axes or export.axes
        settings = export.settings_for(settings)
        others, region = export.inside | others, region or export.region
    reading = {"axes": axes, "background": background, "ignore": ignore, "stack": stack}
    images, pairs, stack, on_channels = paired(images, labels, stack=stack)
    hints = AxisHints(axes)
    beside = OtherLabels(images, others, region, hints, stack=stack, background=background)
    beside.share_background(measured := LabelSet(labels, pairs, hints, background, ignore))
    if as_objects is None and sum("=" in text for text in classes) > 1:
        as_objects = False
    as_objects = are_objects(measured.readable, as_objects)
    _check_options(replace(settings, as_objects=as_objects, track=asks_for_tracks), measured.found)
    by_slice = _by_slice(measured.found) if as_objects and not settings.slicewise else []
    settings = replace(settings, slicewise=settings.slicewise or bool(by_slice))
    beside.check(in_volumes=not (settings.slicewise or export))
    named, values = _parse_classes(classes, as_objects), set[int]()
    if not as_objects:
        measured.read(as_objects=False, classes=named)
        named = classes_of(measured.found, named)
        values = {value for each in measured.readable for value in each.counted_values if value}
    found, background = measured.found, measured.background
    check_one_reading(
        measured.readable, as_objects=as_objects, background=background, ignore=ignore
    )
    few = tuple(sorted(values)) if len(values) <= MANY_CLASSES and not export else ()
    settings = replace(settings, as_objects=as_objects, classes=named, values=few)
    check_units((each.image for each in found), settings)
    files = _openers(images, measured, beside, export)
    with counting("images", len(files)) as progress:
        problems, notes, done = write_results(
            files,
            out,
            settings,
            progress,
            inputs=[images, labels, *others.values(), *filter(None, [region])],
        )
    if done:
        left_out = list(map(text_of, problems))
        Provenance(measuring=settings, reading=reading, images=done, left_out=left_out).write(out)
    note(*notes, *notes_on((each.labels.stack for each in found), pairs))
    note(*by_slice, *on_channels, *beside.notes)
    if problems:
        raise BadInput(
            "\n".join([f"The results in {out} are not complete.", *map(text_of, problems)])
        )
    note(*notes_on_ignoring(found))
    outlines = " and outlines" if settings.outlines else ""
    kind = "objects" if as_objects else "classes"
    typer.echo(
        f"Wrote objects.csv, images.csv{outlines} for the {kind} in {len(files)} images to {out}."
    )


def _check_options(settings: MeasureSettings, found: Sequence[LabelledImage]) -> None:
    if not settings.as_objects and (settings.limits_size or settings.drop_edge):
        raise BadInput(
            "Only objects are filtered by size and edge, and these labels are read as classes. "
            "Leave out the filters; or to count the parts of a binary mask, give --task instance."
        )
    if not settings.as_objects and (settings.ring or settings.track or settings.kinds):
        raise BadInput(
            "Only objects have rings, tracks and kinds, and these labels are read as classes. To "
            "measure the parts of a binary mask, give --task instance."
        )
    if settings.track and found and all(len(each.image.extent) == 2 for each in found):
        raise BadInput(
            f"Tracks need time, but each image is one plane, as {found[0].image.name} is. If the "
            "files are the frames of a film, name them like film_t001.tif and give --stack."
        )


def _by_slice(found: Sequence[LabelledImage]) -> list[str]:
    """Return a note if the objects of the stacks are planes, which have no volumes."""
    stacks = [each.labels for each in found if each.image.size("Z") > 1]
    if not (flat := numbered_by_slice(stacks)):
        return []
    cause = f"The objects in {flat[0].stack.name} were found slice by slice"
    if others := [each for each in stacks if each not in flat]:
        raise BadInput(
            f"{cause}, but not those in {others[0].stack.name}. Measure each kind by itself, or "
            "give --slicewise."
        )
    return [f"{cause}, so each slice is measured by itself. For volumes, use a 3D model."]


def _openers(
    images: Path, measured: LabelSet, beside: OtherLabels, export: Export | None
) -> list[tuple[str, Opener]]:
    """Return each file's name in the tables, and what opens its series."""

    @contextmanager
    def open_file(name: str, file: Path, labels: Path) -> Iterator[list[Labelled]]:
        count = len(found := measured.series_of(file))
        entries = export.entries_for(name, labels, count) if export else [None] * count
        series = zip(found, entries, beside.of(file, count), strict=True)
        yield [_labelled(name, x, entry)._replace(beside=own) for x, entry, own in series]

    named = [(name_in(images, as_one_file(x[0], images)), *x) for x in measured.files.items()]
    order = export.order if export else {}
    named.sort(key=lambda each: order.get(each[0], len(order)))
    return [(each[0], partial(open_file, *each)) for each in named]


def _labelled(name: str, found: LabelledImage, entry: ImageEntry | None) -> Labelled:
    """``entry`` is what an export says of these very labels."""
    image = with_note_on_no_data(found.image, _NO_DATA)
    if not entry:
        unusual = found.labels.prediction.unusual if found.labels.prediction else ()
        return Labelled(name, image, found.labels, unusual[0] if unusual else None)

    def edited(frame: Frame) -> Edits:
        changed = [row[-1] for row in entry.edited or () if row[:-1] == frame.index]
        return Edits(changed, 0 if any(frame.index) else entry.removed)

    return Labelled(name, image, found.labels, entry.unusual, edited, entry.is_checked)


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
        classes[value] = LabelClass(value, match[2], match[3] or colour_for(value))
    return tuple(classes.values())
