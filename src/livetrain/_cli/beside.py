"""What ``livetrain measure`` reads besides an image and its labels."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from livetrain._cli.label_sets import LabelSet
from livetrain._control import BadInput
from livetrain._datasets.label_values.backgrounds import needs_its_background
from livetrain._datasets.label_values.slices import numbered_by_slice
from livetrain._datasets.labels import LabelImage
from livetrain._datasets.notes import notes_on
from livetrain._datasets.pairing import pair
from livetrain._io.axes import AxisHints
from livetrain._jobs import Beside, TrainedModel
from livetrain._measuring.kinds import Kinds
from livetrain._measuring.relabelling import foreground_of
from livetrain._measuring.settings import backgrounds_among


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
        # QuPath's cells are no region, but the annotations around them are.
        regions = self._regions.readable if self._regions else ()
        self._has_cells = any(x.annotations and x.annotations.has_cells for x in regions)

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
            regions = list(map(self._region, self._regions.of(image)))
        elif self._regions:
            self._whole.append(image.name)
        return [
            Beside({name: x[n] for name, x in inside.items()}, regions[n]) for n in range(series)
        ]

    def _region(self, labels: LabelImage) -> Any:
        return labels.outlined_region(with_annotations=self._has_cells) or _foreground(labels)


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


def _foreground(labels: LabelImage) -> Any:
    return foreground_of(labels, backgrounds_among(labels.classes))
