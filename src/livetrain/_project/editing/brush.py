"""What the mouse does on the image: paint a class, erase, or correct the result."""

from dataclasses import dataclass

ERASER = 0


@dataclass
class Brush:
    """The viewer follows each new choice, and reports ``value`` if the user changes it there.

    Attributes
    ----------
    value : int, optional
        The class that is painted, or `ERASER`.
    tool : str, optional
        One of the tools for corrections, which takes the brush's place.
    choices : int
        Counts the user's choices in the dock.
    """

    value: int | None = None
    tool: str | None = None
    choices: int = 0
    last_class: int = 1

    def pick(self, value: int) -> None:
        self.value, self.tool, self.last_class = value, None, value or self.last_class
        self.choices += 1

    def pick_tool(self, tool: str | None) -> None:
        self.value, self.tool = None, tool
        self.choices += 1
