"""What the values of a label image stand for."""

import colorsys
import re
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, ConfigDict, Field, StrictInt, with_config

LabelValue = Annotated[StrictInt, Field(ge=-(2**63), lt=2**63)]


def _colour(text: str) -> str:
    if not re.fullmatch("#[0-9a-fA-F]{6}", text):
        raise ValueError("must be a colour such as #ff8800")
    return text


@with_config(ConfigDict(extra="forbid", revalidate_instances="always"))
@dataclass(frozen=True)
class LabelClass:
    """A class: its value in a label image, the user's name for it, and its colour as #rrggbb."""

    value: LabelValue
    name: str
    colour: Annotated[str, AfterValidator(_colour)]


class Prediction(NamedTuple):
    """What a file that livetrain wrote says of its labels. Earlier releases said nothing.

    ``unusual`` says for each series how its image was far from what the model had seen.
    ``ndim`` is 2 if the labels were found in planes, and 3 if in volumes.
    """

    holds: Literal["classes", "objects"] | None = None
    classes: tuple[LabelClass, ...] = ()
    unusual: tuple[str, ...] = ()
    ndim: int | None = None


def colour_for(value: int) -> str:
    hue = value * 0.382 % 1  # the golden angle, which keeps neighbouring values far apart
    return "#" + bytes(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.8, 1)).hex()
