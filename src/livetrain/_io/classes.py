"""What the values of a label image stand for."""

import colorsys
from dataclasses import dataclass
from typing import Literal, NamedTuple


@dataclass(frozen=True)
class LabelClass:
    """A class: its value in a label image, the user's name for it, and its colour as #rrggbb."""

    value: int
    name: str
    colour: str


class Prediction(NamedTuple):
    """What a file that livetrain wrote says of its labels. Earlier releases said nothing.

    ``unusual`` says for each series how its image was far from what the model had seen.
    """

    holds: Literal["classes", "objects"] | None = None
    classes: tuple[LabelClass, ...] = ()
    unusual: tuple[str, ...] = ()


def colour_for(value: int) -> str:
    hue = value * 0.382 % 1  # the golden angle, which keeps neighbouring values far apart
    return "#" + bytes(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.8, 1)).hex()
