"""The image that a project shows, as layers."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._imaging.stack import describe
from livetrain._workbench.label_file import PackedLabels
from livetrain._workbench.layers import MAX_LAYER, LabelsLayer, Pair
from livetrain._workbench.project.images import ProjectImage
from livetrain._workbench.project.reading import OpenImage, Reader, Reading
from livetrain._workbench.project.store import ROLES, Role
from livetrain._workbench.reopening import from_file

_MAX_PIXELS = 2**33
_NAMES = {"strokes": "strokes", "accepted": "kept", "checked": "checked"}


@dataclass(eq=False)
class ShownImage:
    """It always has a layer for strokes, and maybe those of the other roles.

    Attributes
    ----------
    stored : dict
        What the saver has last seen of each layer. For the saver's thread.
    undo : list
        The accepted and the checked labels before each correction.
    """

    opened: OpenImage
    pair: Pair
    layers: dict[Role, LabelsLayer] = field(default_factory=dict)
    stored: dict[Role, PackedLabels] = field(default_factory=dict)
    undo: list[dict[Role, PackedLabels]] = field(default_factory=list)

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
            shown.set(role, data)
        return shown

    @property
    def image(self) -> ProjectImage:
        return self.opened.image

    @property
    def result(self) -> LabelsLayer | None:
        """What stands of the result: all of it, or the accepted parts."""
        return self.layers.get("checked") or self.layers.get("accepted")

    def set(self, role: Role, data: NDArray[Any] | None) -> None:
        """Give a role other labels, or none."""
        if data is None:
            self.layers.pop(role, None)
        elif layer := self.layers.get(role):
            layer.data, layer.edits = data, layer.edits + 1
        else:
            source = self.pair.source
            self.layers[role] = LabelsLayer(_NAMES[role], data, source.geometry, image=source.layer)
        labels, accepted = self.layers.get("strokes"), self.layers.get("accepted")
        if (labels, accepted) != (self.pair.labels, self.pair.accepted):
            self.pair = replace(self.pair, labels=labels, accepted=accepted)
