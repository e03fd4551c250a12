"""Naming a file's axes: from the user, from its metadata, or else only where it is safe."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

from livetrain._control import BadInput, Message, Remedy, Setting

UNKNOWN = "?"
COLOUR = "S"
"""Channels that a file calls red, green, blue and alpha."""

IF_OTHER_AXES = Remedy("If not, {}.", Setting.AXES)
IF_WRONG_AXES = Remedy("If its axes are misread, {}.", Setting.AXES)

_LETTERS = "ZCTYX"
_MOST_LIKELY_CHANNELS = 8
_EXAMPLES = 4


@dataclass(frozen=True)
class AxisHints:
    """What is known of a file's axes from outside it.

    Attributes
    ----------
    given : str, optional
        The user's word, which overrules the metadata.
    likely : str, optional
        For files without metadata: what the files had in training.
    overruled : str, optional
        Metadata that the user overruled in training, and that stands for ``likely`` too.
    labels_shape : tuple of int, optional
        Labels have no channels, so the one axis that they lack is C.
    only_if_fit : bool
        Whether ``given`` is for a whole project, and so counts only for the files that it fits.
    """

    given: str | None = None
    likely: str | None = None
    overruled: str | None = None
    labels_shape: tuple[int, ...] | None = None
    only_if_fit: bool = False


def parse_axes(text: str | None) -> str | None:
    """Check the axes that the user has typed."""
    if text is None:
        return None
    axes = text.strip().upper().replace(COLOUR, "C")
    if len(set(axes)) != len(axes) or not {"Y", "X"} <= set(axes) <= set(_LETTERS):
        raise BadInput(
            f"The axes {text} are not understood. Give one letter for each axis, in the file's "
            "order: Y and X, and any of T, Z and C.",
            Remedy("For example, {}.", Setting.AXES, "ZCYX"),
        )
    return axes


def resolve(name: str, found: str, shape: Sequence[int], hints: AxisHints) -> tuple[str, list[str]]:
    """Return a letter for each axis, and notes on what was assumed.

    ``found`` is what the metadata says. An axis of length 1 may stay `UNKNOWN`.
    """
    long = [index for index, length in enumerate(shape) if length > 1 or found[index] in "YX"]
    unknown = [index for index in long if found[index] == UNKNOWN]
    if hints.given:
        if fitted := _fit(hints.given, found, long):
            return fitted, []
        if unknown or not set(found) <= set(hints.given + COLOUR + UNKNOWN):
            raise BadInput(
                f"The axes {hints.given} do not fit {name}, whose shape is {tuple(shape)}.",
                Remedy("{} with one letter for each of its axes.", Setting.AXES),
            )
    if (unknown or found == hints.overruled) and (fitted := _fit(hints.likely or "", found, long)):
        plane = min(shape[fitted.index(axis)] for axis in "YX")
        if plane > _MOST_LIKELY_CHANNELS or plane >= max(shape):
            return fitted, [Message(f"is read as {hints.likely}, as in training.", IF_OTHER_AXES)]
    if not unknown:
        return found, []
    lengths = [shape[index] for index in long]
    # Colours that come first may be only the guess of the library that wrote them.
    said = "".join(found[index] for index in long).replace(f"{COLOUR}YX", f"{UNKNOWN}YX")
    said = said.replace(COLOUR, "C")
    # Pages that each have all their colours can only be slices or frames.
    if guess := "ZYXC" if said == f"{UNKNOWN}YXC" else _guess(lengths, hints.labels_shape):
        note = Message(f"does not say what its axes are, and is read as {guess}.", IF_OTHER_AXES)
        return _fit(guess, found, long) or found, [note]
    if len(long) > len(_LETTERS):
        raise BadInput(
            f"{name} has the shape {tuple(shape)}, with more axes than time, slices, channels, Y "
            "and X. Save each part along the further axes, such as positions, in its own file."
        )
    *examples, last = _examples(said, lengths)
    example = f"{', '.join(examples)} or {last}" if examples else last
    raise BadInput(
        f"The axes of {name} are ambiguous: its shape is {tuple(shape)}, and it does not say "
        "which are slices, channels or time.",
        Remedy(f"To name them, {{}}, such as {example}.", Setting.AXES),
    )


def _examples(said: str, shape: list[int]) -> list[str]:
    """Return likely axes that agree with what a file says and with its shape."""
    if shape[-1] <= _MOST_LIKELY_CHANNELS < min(shape[-3:-1]) and said.endswith(f"{UNKNOWN}YX"):
        said = f"{said[:-3].replace('C', UNKNOWN)}YXC"
    free = [letter for letter in _LETTERS if letter not in said]
    template = said.replace(UNKNOWN, "{}")
    found = [template.format(*letters) for letters in permutations(free, said.count(UNKNOWN))]
    return sorted(found, key=lambda axes: ("T" in axes[1:], "T" in axes))[:_EXAMPLES]


def _fit(axes: str, found: str, long: list[int]) -> str | None:
    """Lay the letters over all axes, or over those that are longer than 1."""
    for indices in (range(len(found)), long):
        if len(indices) == len(axes):
            named = dict(zip(indices, axes, strict=True))
            return "".join(
                COLOUR if (named.get(i), old) == ("C", COLOUR) else named.get(i, UNKNOWN)
                for i, old in enumerate(found)
            )
    return None


def _guess(shape: list[int], labels: tuple[int, ...] | None) -> str | None:
    if len(shape) not in (3, 4):
        return None
    lacking = [i for i in range(len(shape)) if (*shape[:i], *shape[i + 1 :]) == labels]
    if len(lacking) == 1:
        space = "ZYX"[4 - len(shape) :]
        return f"{space[: lacking[0]]}C{space[lacking[0] :]}"
    if len(shape) == 3 and (tuple(shape) == labels or min(shape) > _MOST_LIKELY_CHANNELS):
        return "ZYX"
    return None
