"""The image that a project shows, as layers."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._drawing.drawn import Drawn
from livetrain._io.stack import describe
from livetrain._workbench.label_file import PackedLabels
from livetrain._workbench.layers import MAX_LAYER, LabelsLayer, Marks, Pair
from livetrain._workbench.project.images import ProjectImage
from livetrain._workbench.project.reading import OpenImage, Reader, Reading
from livetrain._workbench.project.store import ROLES, Role
from livetrain._workbench.reopening import from_file

_MAX_PIXELS = 2**33
_NAMES = {"strokes": "strokes", "accepted": "kept", "checked": "checked"}
_MARKS = "settled", "loose"


class Painted(NamedTuple):
    """Pixels of the strokes: their indices, and their values before and after a change."""

    at: tuple[NDArray[np.intp], ...]
    before: NDArray[Any]
    after: NDArray[Any]


class Undo(NamedTuple):
    """The results before a correction, and what it has painted."""

    results: dict[Role, PackedLabels]
    painted: Painted | None


@dataclass(eq=False)
class ShownImage:
    """It always has a layer for strokes, and maybe those of the other roles.

    Attributes
    ----------
    stored : dict
        What the saver has last seen of each layer. For the saver's thread.
    undo : list
        What takes back each correction.
    amended : LabelsLayer, optional
        The checked result with the strokes that were painted later, if they change it.
    """

    opened: OpenImage
    pair: Pair
    layers: dict[Role, LabelsLayer] = field(default_factory=dict)
    stored: dict[Role, PackedLabels] = field(default_factory=dict)
    undo: list[Undo] = field(default_factory=list)
    amended: LabelsLayer | None = None

    @classmethod
    def load(cls, reader: Reader, image: ProjectImage, reading: Reading) -> Self:
        """Blocks."""
        opened = reader.open(image, reading)
        stack = opened.stack
        if math.prod(stack.extent[-2:]) > MAX_LAYER or math.prod(stack.extent) > _MAX_PIXELS:
            raise BadInput(
                f"{image.name} is too large to paint on, at {describe(stack.extent)}: the limits "
                f"are {MAX_LAYER:,} pixels in a plane and {_MAX_PIXELS:,} in all. Paint on a crop "
                "of it. Export results still covers all of it."
            )
        shown = cls(opened, from_file(stack, image.title))
        _ = stack.normaliser  # the viewer's contrast comes from it
        for role in ROLES:
            if (data := reader.read(opened, role)) is not None:
                shown.stored[role] = PackedLabels.of(data)
            elif role == "strokes":
                data = np.zeros(stack.extent, np.uint8)
            shown.set(role, Marks.of(data) if role in _MARKS and data is not None else data)
        shown.pair = replace(shown.pair, labels=shown.layers["strokes"])
        shown.note_strokes()
        shown.amend(amendment(shown.drawn))
        return shown

    @property
    def image(self) -> ProjectImage:
        return self.opened.image

    @property
    def checked(self) -> LabelsLayer | None:
        """The whole result, if the user has accepted it."""
        return self.amended or self.layers.get("checked")

    @property
    def result(self) -> LabelsLayer | None:
        """What stands of the result: all of it, or the accepted parts."""
        return self.checked or self.layers.get("accepted")

    @property
    def drawn(self) -> Drawn:
        labels: dict[str, Any] = {role: layer.data for role, layer in self.layers.items()}
        version = [(layer, layer.edits) for layer in self.layers.values()]
        return replace(self.opened.undrawn, **labels, version=version)

    def set(self, role: Role, data: NDArray[Any] | Marks | None) -> None:
        """Give a role other labels, or none."""
        if data is None:
            self.layers.pop(role, None)
        elif isinstance(data, Marks):
            self.layers[role] = data
        else:
            self.layers[role] = self._holding(data, self.layers.get(role), _NAMES[role])

    def amend(self, data: NDArray[Any] | None) -> None:
        self.amended = None if data is None else self._holding(data, self.amended, "checked")

    def note_strokes(self) -> None:
        for layer in self.layers.values():
            if isinstance(layer, Marks):
                layer.follow(self.layers["strokes"].data)

    def _holding(self, data: NDArray[Any], layer: LabelsLayer | None, name: str) -> LabelsLayer:
        source = self.pair.source
        if not layer:
            return LabelsLayer(name, data, source.geometry, image=source.layer)
        layer.data, layer.edits = data, layer.edits + 1
        return layer


def amendment(drawn: Drawn) -> NDArray[Any] | None:
    """Return a checked result with the later strokes, if they change it. Blocks."""
    if drawn.checked is None:
        return None
    result = drawn.result(None)
    return None if np.array_equal(result, drawn.checked) else result
