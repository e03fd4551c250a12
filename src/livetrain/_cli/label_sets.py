"""The label files that one argument of ``livetrain measure`` names, paired with the images."""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from livetrain._control import BadInput
from livetrain._datasets.datasets import LabelledImage, open_readable
from livetrain._datasets.label_values.ambiguity import check_one_reading
from livetrain._datasets.label_values.objects_or_classes import are_objects
from livetrain._datasets.labels import Ignore, LabelImage
from livetrain._datasets.pairing import Pairs, pair
from livetrain._io.axes import AxisHints
from livetrain._io.channel_files import likely_parts, with_channel_files
from livetrain._io.classes import LabelClass
from livetrain._io.sequences import named_axis
from livetrain._measuring.settings import backgrounds_among


class Paired(NamedTuple):
    """``is_stacked`` says whether numbered files are joined, and ``notes`` what else could be."""

    images: Path
    pairs: Pairs
    is_stacked: bool
    notes: Sequence[str] = ()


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


class LabelSet:
    """The label files of one argument. ``background`` is the value that is read as 0 in them.

    Attributes
    ----------
    found : list of LabelledImage
        The series of the images that can be read, as objects until `read` says otherwise.
    """

    def __init__(
        self,
        path: Path,
        pairs: Pairs,
        hints: AxisHints,
        background: int | None,
        ignore: Ignore = None,
    ) -> None:
        self.path, self.background = path, background
        self.files = dict(pairs.matched)
        self._open = partial(open_readable, pairs, hints, ignore=ignore)
        self.read()

    def read(self, *, as_objects: bool = True, classes: Sequence[LabelClass] = ()) -> None:
        self.found, self._errors = self._open(
            as_objects=as_objects, classes=classes, background_value=self.background
        )
        self._by_file = {path: list(x) for path, x in groupby(self.found, attrgetter("path"))}

    @property
    def readable(self) -> list[LabelImage]:
        return [each.labels for each in self.found]

    def leave_background(self) -> None:
        self.background = None
        self.read()

    def series_of(self, image: Path) -> list[LabelledImage]:
        if image in self._errors:
            raise self._errors[image]
        return self._by_file[image]

    def of(self, image: Path) -> list[LabelImage]:
        labels = [each.labels for each in self.series_of(image)]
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
