"""Opening one of a project's images, with the work on it. All of it blocks, on any thread."""

import hashlib
import math
import threading
from collections.abc import Callable, MutableMapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._datasets.datasets import LabelledImage, background_of, open_pair, with_same_values
from livetrain._datasets.examples import values_in
from livetrain._datasets.label_values.ambiguity import check_one_reading
from livetrain._datasets.labels import LabelImage
from livetrain._drawing.drawn import Drawn
from livetrain._io.axes import AxisHints
from livetrain._io.opening import as_image, contents
from livetrain._io.regions import middle_of, padded, whole
from livetrain._io.stack import Stack
from livetrain._measuring.relabelling import separate_objects
from livetrain._workbench.classes import MAX_CLASSES
from livetrain._workbench.layers import MAX_LAYER
from livetrain._workbench.messages import text_of
from livetrain._workbench.project.images import ProjectImage
from livetrain._workbench.project.store import ROLES, ProjectStore, Role
from livetrain._workbench.settings import Settings

_WINDOW = (256, 256)


class Reading(NamedTuple):
    """The settings that say what a project's files mean."""

    kind: str
    finds_objects: bool
    ndim: int
    axes: str | None
    label_files: str

    @classmethod
    def of(cls, settings: Settings) -> Self:
        axes, label_files = settings.axes, settings.label_file_use
        return cls(settings.kind, settings.finds_objects, settings.ndim, axes, label_files)


class UnclearAxes(BadInput):
    """A file that may be readable once the user has named its ``ndim`` axes."""

    ndim = 0


@dataclass(frozen=True, eq=False)
class OpenImage:
    """``files`` says where the work on it is kept. ``notes`` are what the user should know."""

    image: ProjectImage
    edits: int
    reading: Reading
    stack: Stack
    series_count: int
    files: dict[Role, Path]
    roles: frozenset[Role]
    labels: LabelImage | None
    notes: list[str]

    @property
    def undrawn(self) -> Drawn:
        """What says how labels on it are to be read, and has none yet."""
        ndim = min(self.reading.ndim, len(self.stack.extent))
        return Drawn(as_objects=self.reading.finds_objects, ndim=ndim)

    @property
    def label_role(self) -> Role | None:
        """What its label file stands for, until the user has changed that."""
        is_masks = self.reading.label_files == "masks"
        return None if self.labels is None else "checked" if is_masks else "strokes"


class Reader:
    """``wait_for`` returns once the latest changes to an image have reached the store.

    ``orphans`` is the work on images that are gone, and may have been renamed.
    """

    def __init__(
        self,
        store: ProjectStore,
        mask_values: MutableMapping[str, int],
        wait_for: Callable[[ProjectImage], object],
    ) -> None:
        self.orphans: dict[tuple[Role, str], Path] = {}
        self._store, self._mask_values, self._wait_for = store, mask_values, wait_for
        self._lock = threading.Lock()

    def open(self, image: ProjectImage, reading: Reading) -> OpenImage:
        edits, labels, notes = image.edits, None, []
        if image.label_file and reading.label_files != "unused":
            try:
                series = _open_labelled(image.file, image.label_file, reading)
                stacks, labels = [x.image for x in series], series[image.series].labels
                notes += [f"Its label file {text_of(note)}" for note in labels.stack.notes]
            except (BadInput, IndexError) as error:
                notes.append(f"Its label file is not used. {text_of(error)}")
        if labels is None:
            stacks = open_series(image.file, reading.axes)
        if image.series >= len(stacks):
            raise BadInput(f"{image.file} no longer has a series {image.series + 1}.")
        stack = stacks[image.series]
        digest = digest_of(stack)
        self._wait_for(image)
        files = {
            role: self._store.file_of(role, reading.kind, image.name, image.series, digest)
            for role in ROLES
        }
        roles = frozenset(role for role in ROLES if self._has(role, files[role], digest))
        notes += [f"This image {text_of(note)}" for note in stack.notes] + _on_other_work(
            files, roles
        )
        return OpenImage(image, edits, reading, stack, len(stacks), files, roles, labels, notes)

    def drawn_on(self, opened: OpenImage) -> Drawn:
        labels: dict[str, Any] = {role: self.read(opened, role) for role in ROLES}
        return replace(opened.undrawn, **labels)

    def read(self, opened: OpenImage, role: Role) -> NDArray[Any] | None:
        """Return one of an image's label images, if it has that."""
        if role in opened.roles:
            return self._store.read(opened.files[role])
        if role == "settled" and opened.roles & {"accepted", "checked"}:
            role = "strokes"  # an earlier release has corrected it, after any label file was made
        if role != opened.label_role or not opened.labels:
            return None
        name, reading = opened.image.label_file, opened.reading
        if math.prod(opened.labels.shape) > MAX_LAYER:
            raise BadInput(
                f"{name} is too large for the dock, which takes labels of up to {MAX_LAYER:,} "
                'pixels. Use it with "livetrain train", or set Label files to Not used.'
            )
        if role == "checked" and reading.finds_objects:
            with separate_objects(
                opened.labels, min(reading.ndim, len(opened.labels.shape))
            ) as parts:
                return np.array(parts[whole(opened.labels.shape)], np.uint32)
        labels = opened.labels.read()
        values = values_in(labels)
        with self._lock:
            classes = [self._class_of(value, role) for value in values]
        if max(classes) > MAX_CLASSES:
            raise BadInput(
                f"The label files have more than {MAX_CLASSES} values, and {name} alone has "
                f"{len(values)}. If they number objects, choose Separate objects under Classes, "
                "and Full masks under Label files."
            )
        return np.array(classes, np.uint8)[np.searchsorted(values, labels)]

    def _class_of(self, value: int, role: Role) -> int:
        """In a mask, 0 is a class too. A value that is too large takes the first free class."""
        shift, known = int(role == "checked"), self._mask_values
        if not shift and 0 <= value <= MAX_CLASSES:
            return value
        if str(value) not in known:
            wanted = (value + shift,) * (0 <= value < MAX_CLASSES)
            free = (
                n for n in (*wanted, *range(1 + shift, MAX_CLASSES + 1)) if n not in known.values()
            )
            if not (found := next(free, 0)):
                return MAX_CLASSES + 1
            known[str(value)] = found
        return known[str(value)]

    def _has(self, role: Role, file: Path, digest: str) -> bool:
        with self._lock, suppress(OSError):
            if not self._store.has(file) and (orphan := self.orphans.pop((role, digest), None)):
                orphan.rename(file)
        return self._store.has(file)


def open_series(file: Path, axes: str | None) -> list[Stack]:
    """``axes`` count for the files that they fit."""
    stacks = []
    for name, stored in contents(file).items():
        with suppress(BadInput):
            stacks.append(as_image(name, stored, AxisHints(given=axes)))
            continue
        try:
            stacks.append(as_image(name, stored, AxisHints()))
        except BadInput as error:
            unclear = UnclearAxes(str(error))
            unclear.ndim = sum(length > 1 for length in stored.pixels.shape)
            raise unclear from error
    return stacks


def digest_of(image: Stack) -> str:
    """Recognise an image by its shape, and by a window in its middle."""
    window = image.read(middle_of(whole(image.extent), padded(_WINDOW, len(image.extent), 1)))
    if image.value_scale:  # as the file has them, so that calibrating an image keeps its strokes
        window = ((window - np.float64(image.value_scale[0])) / image.value_scale[1]).round() + 0
    text = repr(image.extent).encode() + np.ascontiguousarray(window, "<f8").tobytes()
    return hashlib.sha256(text).hexdigest()[:12]


def _open_labelled(file: Path, label_file: Path, reading: Reading) -> list[LabelledImage]:
    found = open_pair(file, label_file, AxisHints(given=reading.axes))
    as_objects = reading.finds_objects and reading.label_files == "masks"
    found = with_same_values(found, background_of(found), as_objects=as_objects)
    usable = [each.labels for each in found if math.prod(each.labels.shape) <= MAX_LAYER]
    check_one_reading(usable, as_objects=as_objects, sparse=reading.label_files == "strokes")
    return found


def _on_other_work(files: dict[Role, Path], roles: frozenset[Role]) -> list[str]:
    lacking = (file for role, file in files.items() if role not in roles)
    others = (x for file in lacking for x in file.parent.glob(f"{file.stem.rpartition('_')[0]}_*"))
    return [
        "The pixels or the axes of this image have changed, so your earlier work on it is not "
        f"used. It is kept in {other}."
        for other in list(others)[: not roles]
    ]
