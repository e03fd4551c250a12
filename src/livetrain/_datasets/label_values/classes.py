"""Giving each class one value in all files, where outlines name it or palettes colour it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import count

from livetrain._control import BadInput
from livetrain._datasets.labels import GREY, LabelImage
from livetrain._io.classes import LabelClass, colour_for
from livetrain._io.names import folded

NO_COLOUR = -1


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


def with_same_colours(labels: Sequence[LabelImage], known: Sequence[int]) -> list[LabelImage]:
    """Give each colour one value in all files. ``known`` has the colour of each value so far."""
    values = {colour: value for value, colour in reversed(list(enumerate(known)))}
    values.pop(NO_COLOUR, None)
    result = [_as_known(each, values) if each.kind == "colours" else each for each in labels]
    indexed = [n for n, each in enumerate(result) if each.palette and each.kind == "numbers"]
    if not values and indexed and _are_greys_of_others(result, indexed):
        return [_as_greys(each) if each.palette else each for each in result]
    palettes = {tuple(known), *(result[n].palette for n in indexed)}
    longest = max(palettes, key=len)
    if all(
        a == b or NO_COLOUR in (a, b) for p in palettes for a, b in zip(p, longest, strict=False)
    ):
        return result
    used = {n: _used_colours(result[n]) for n in indexed}
    tables = [{value: colour for colour, value in values.items()}, *used.values()]
    if not _has_a_colour_that_moves(tables):
        return _with_doubts_on_other_colours(result, used, tables[0])
    if not values and any(0 in table.values() for table in tables):
        values[0] = 0  # black stays the background
    for n, table in used.items():
        for index, colour in table.items():
            free = (value for value in count(index) if value not in values.values())
            values.setdefault(colour, next(free))
        if mapping := {i: values[colour] for i, colour in table.items() if values[colour] != i}:
            note = "has its palette in another order, so its classes are matched by colour."
            result[n] = result[n].noting(note, mapping=mapping)
    return result


def palette_of(
    labels: Iterable[tuple[LabelImage, Collection[int]]], known: Sequence[int]
) -> list[int] | None:
    """Add to the ``known`` colour of each value, from palette files and the values of each."""
    colours = {value: colour for value, colour in enumerate(known) if colour != NO_COLOUR}
    for each, values in labels:
        moved = {value: index for index, value in each.mapping.items()}
        for value in values if each.kind == "numbers" else ():
            if 0 <= (index := moved.get(value, value)) < len(each.palette):
                colours.setdefault(value, each.palette[index])
    return [colours.get(value, NO_COLOUR) for value in range(max(colours) + 1)] if colours else None


def _as_known(labels: LabelImage, values: dict[int, int]) -> LabelImage:
    """Read colours as the values that they had in the palettes of training."""
    if not values:
        return labels
    note = "is in colours, which are read as the values that they had in training."
    return labels.noting(note, mapping=values, is_on_white=False)


def _used_colours(labels: LabelImage) -> dict[int, int]:
    return {i: labels.palette[i] for i in labels.values if i < len(labels.palette)}


def _has_a_colour_that_moves(tables: Sequence[dict[int, int]]) -> bool:
    places = defaultdict[int, set[frozenset[int]]](set)
    for table in tables:
        for colour in set(table.values()):
            places[colour].add(frozenset(i for i, own in table.items() if own == colour))
    return any(a.isdisjoint(b) for indices in places.values() for a in indices for b in indices)


def _with_doubts_on_other_colours(
    labels: list[LabelImage], used: dict[int, dict[int, int]], first: dict[int, int]
) -> list[LabelImage]:
    """Indices count if a palette is only a way to show them, and so has colours to spare."""
    remedy = (
        "If the colours are the classes, save all the labels as RGB. If the indices are, save them "
        "with no palette."
    )
    for n, table in used.items():
        is_other = [i for i, colour in table.items() if first.setdefault(i, colour) != colour]
        if is_other and set(labels[n].palette) <= {0, *table.values()}:
            cause = (
                f"{labels[n].stack.name} shows the index {is_other[0]} in another colour than "
                "other labels do, so it may be the same class or another."
            )
            labels[n] = replace(labels[n], doubt=BadInput(cause, remedy))
    return labels


def _are_greys_of_others(labels: Sequence[LabelImage], indexed: list[int]) -> bool:
    """Whether some grey masks were saved with a palette, as programs that shrink PNGs do."""
    plain = [each for each in labels if not each.palette and each.kind in ("numbers", "grey")]
    if not plain:
        return False
    tables = [_used_colours(labels[n]) for n in indexed]
    if any(colour % GREY for table in tables for colour in table.values()):
        return False
    values = {value for each in plain for value in each.values}
    greys = {colour // GREY for table in tables for colour in table.values()}
    return len(greys & values) > len(values.intersection(i for table in tables for i in table))


def _as_greys(labels: LabelImage) -> LabelImage:
    mapping = {index: colour // GREY for index, colour in _used_colours(labels).items()}
    note = "has a palette of greys, which are read as the values, as in the other files."
    return replace(labels.noting(note, mapping=mapping), palette=())
