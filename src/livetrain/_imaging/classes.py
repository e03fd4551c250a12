"""What the values of a label image stand for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LabelClass:
    """A class: its value in a label image, the user's name for it, and its colour as #rrggbb."""

    value: int
    name: str
    colour: str
