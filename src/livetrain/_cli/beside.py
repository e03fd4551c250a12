"""What ``livetrain measure`` reads besides an image and its labels."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from livetrain._control import BadInput
from livetrain._datasets.datasets import open_readable
from livetrain._datasets.label_values.ambiguity import check_one_reading
from livetrain._datasets.label_values.backgrounds import needs_its_background
from livetrain._datasets.label_values.objects_or_classes import are_objects
from livetrain._datasets.label_values.slices import numbered_by_slice
from livetrain._datasets.labels import LabelImage
from livetrain._datasets.notes import notes_on
from livetrain._datasets.pairing import Pairs, pair
from livetrain._io.axes import AxisHints
from livetrain._io.channel_files import likely_parts, with_channel_files
from livetrain._io.sequences import named_axis
from livetrain._jobs import Beside, TrainedModel
from livetrain._measuring.kinds import Kinds
from livetrain._measuring.relabelling import foreground_of
from livetrain._measuring.settings import backgrounds_among


class LabelSet:
    """The label files of one argument. ``background`` is the value that is read as 0 in them."""

    def __init__(self, path: Path, pairs: Pairs, hints: AxisHints, background: int | None) -> None:
        self.path, self.background = path, background
        self.files = dict(pairs.matched)
        self._open = partial(open_readable, pairs, hints, as_objects=True)

    @cached_property
    def labels(self) -> dict[Path, list[LabelImage] | Exception]:
        """Each image's series, or why they cannot be read."""
        found, errors = self._open(background_value=self.background)
        labels = {each.path: list[LabelImage]() for each in found}
        for each in found:
            labels[each.path].append(each.labels)
        return {**labels, **errors}

    @property
    def readable(self) -> list[LabelImage]:
        return [each for x in self.labels.values() if isinstance(x, list) for each in x]

    def leave_background(self) -> None:
        self.background = None
        del self.labels

    def of(self, image: Path) -> list[LabelImage]:
        if isinstance(labels := self.labels[image], Exception):
            raise labels
        check_one_reading(labels, as_objects=True, background=self.background)
        return labels

    @cached_property
    def holds_objects(self) -> bool:
        """Of classes, the connected parts of all but the background are counted."""
        try:
            return are_objects(self.readable, None)
        except BadInput as error:
            raise BadInput(
                f"The values in {self.path} may number objects or stand for classes. Give --inside "
                "binary masks, or masks with a value for each object."
            ) from error

    def check_has_background(self) -> None:
        """A model from strokes gives each pixel a class, so all would count."""
        classes = [x for x in self.readable if x.prediction and x.prediction.holds == "classes"]
        is_clear = any(0 in x.counted_values or backgrounds_among(x.classes) for x in classes)
        if classes and not is_clear and self.background is None:
            values = ", ".join(map(str, sorted({v for x in classes for v in x.values})))
            raise BadInput(
                f"The classes in {self.path} are {values}, and none is 0 or is named Background. "
                "Say which does not count, as in --background 1."
            )


class OtherLabels:
    """The labels of ``--inside`` and ``--region``, paired with the images by name."""

    def __init__(
        self,
        images: Path,
        inside: Mapping[str, Path],
        region: Path | None,
        hints: AxisHints,
        *,
        stack: bool,
        background: int | None,
    ) -> None:
        def set_in(labels: Path) -> LabelSet:
            return LabelSet(labels, pair(images, labels, stack=stack).checked(), hints, background)

        self._inside = {name: set_in(labels) for name, labels in inside.items()}
        self._regions = set_in(region) if region else None
        self._all = [*self._inside.values(), *filter(None, [self._regions])]
        self._whole = list[str]()

    def share_background(self, measured: LabelSet) -> None:
        """Leave ``--background`` to the sets that it is meant for: they may be of other tools."""
        if not (self._all and measured.background):
            return
        needs = {each: needs_its_background(each.readable) for each in (measured, *self._all)}
        meant = [each for each, need in needs.items() if need is not False] or [measured]
        if len(meant) > 1 and (unclear := [x for x in self._all if needs[x] is None]):
            raise BadInput(
                f"The value of --background may or may not be that of {unclear[0].path}. Save the "
                "labels again with 0 as their background, and leave the option out."
            )
        for each in needs.keys() - meant:
            each.leave_background()

    def check(self, *, in_volumes: bool) -> None:
        for each in self._all:
            each.check_has_background()
        for name, each in self._inside.items():
            if each.holds_objects and in_volumes and numbered_by_slice(each.readable):
                raise BadInput(
                    f"The objects in {each.path} were found slice by slice, so {name}_count would "
                    "count each once on each slice. Give --slicewise, or labels that are 3D."
                )

    @property
    def notes(self) -> list[str]:
        whole = [
            f"{len(self._whole)} images, such as {x}, have no region, and are measured whole."
            for x in self._whole[:1]
        ]
        return notes_on(x.stack for each in self._all for x in each.readable) + whole

    def of(self, image: Path, series: int) -> list[Beside]:
        inside = {}
        for name, labels in self._inside.items():
            if image not in labels.files:
                raise BadInput(
                    f"It has no labels for {name}. If it has none in it, give an empty mask."
                )
            found = labels.of(image)
            inside[name] = found if labels.holds_objects else list(map(_foreground, found))
        regions: Sequence[Any] = [None] * series
        if self._regions and image in self._regions.files:
            regions = list(map(_foreground, self._regions.of(image)))
        elif self._regions:
            self._whole.append(image.name)
        return [
            Beside({name: x[n] for name, x in inside.items()}, regions[n]) for n in range(series)
        ]


def parse_inside(texts: Sequence[str]) -> dict[str, Path]:
    found = {}
    for name, _, labels in (text.partition("=") for text in texts):
        if not (name and labels) or name in found:
            raise BadInput(
                "Give each --inside a name of its own, and labels: --inside spots=spots/."
            )
        found[name] = Path(labels).expanduser()
    return found


def kinds_in(model: Path) -> Kinds:
    if not ((kinds := TrainedModel.open(model).kinds) and kinds.is_learnt):
        raise BadInput(f"{model} has no kinds. Mark some in the dock, and then save the model.")
    return kinds


class Paired(NamedTuple):
    """``is_stacked`` says whether numbered files are joined, and ``hints`` what else could be."""

    images: Path
    pairs: Pairs
    is_stacked: bool
    hints: Sequence[str] = ()


def paired(images: Path, labels: Path, *, stack: bool) -> Paired:
    """With ``stack``, join the files of channels, or else numbered files.

    Beside channels, a number is a well or a site, unless its name says that it is Z or T.
    """
    pairs = pair(images, labels).checked()
    files = [*dict(pairs.matched), *pairs.unlabelled]
    parts = likely_parts(files) if pairs.unlabelled and images.is_dir() else []
    if not stack:
        hint = (
            f"The files with {' and '.join(parts)} may be channels. To measure all, give --stack."
        )
        return Paired(images, pairs, False, [hint] * bool(parts))
    stacked = pair(images, labels, stack=True).checked()
    if not parts or any(named_axis(path) in ("Z", "T") for path, _ in stacked.matched):
        return Paired(images, stacked, True)
    images = with_channel_files(images, parts)
    return Paired(images, pair(images, labels).checked(), False)


def _foreground(labels: LabelImage) -> Any:
    return foreground_of(labels, backgrounds_among(labels.classes))
