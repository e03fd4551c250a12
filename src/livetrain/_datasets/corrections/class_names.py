"""Classes that outlines have by name, which need the same value in each file."""

from collections.abc import Sequence
from dataclasses import replace

from livetrain._datasets.labels import LabelImage
from livetrain._io.classes import LabelClass, colour_for
from livetrain._io.names import folded


def with_same_classes(
    labels: Sequence[LabelImage], known: Sequence[LabelClass]
) -> list[LabelImage]:
    """Draw each class with its ``known`` value, or that which the files state, or the next one."""
    files = [each.annotations for each in labels if each.annotations]
    colours = {name: c for each in reversed(files) for name, c in each.class_colours.items()}
    stated = {pair for each in files for pair in each.class_values.items()}
    is_agreed = len(stated) == len(dict(stated)) == len({value for _, value in stated})
    values = dict(stated) if is_agreed and not known else {}
    taken = {folded(each.name): each.value for each in known}
    names = sorted({name for each in files for name in each.class_names})
    values |= {name: taken[folded(name)] for name in names if folded(name) in taken}
    for name in names:
        values.setdefault(name, max([0, *values.values(), *taken.values()]) + 1)
    classes = tuple(
        LabelClass(value, name, colours.get(name) or colour_for(value))
        for name, value in sorted(values.items(), key=lambda pair: pair[1])
    )
    note = f"has its classes read as {', '.join(f'{c.value} {c.name}' for c in classes)}."

    def drawn(each: LabelImage) -> LabelImage:
        if not each.annotations:
            return each
        stack = each.annotations.as_classes(values)
        each = replace(
            each, stack=stack, is_binary=False, has_classes=bool(classes), classes=classes
        )
        return each.noting(note) if classes else each

    return list(map(drawn, labels))
