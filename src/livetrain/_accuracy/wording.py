"""Accuracy in plain words, for the dock and for the report."""

import math
from collections.abc import Callable

from livetrain._accuracy.checkpoints import Curve
from livetrain._accuracy.estimating import MIN_SQUARES, Accuracy, Quantity
from livetrain._measuring.settings import MeasureSettings

NOT_MEASURED = "Accuracy has not been measured."


def in_words(accuracy: Accuracy, settings: MeasureSettings, all_images: int) -> list[str]:
    """Return sentences, the most important first."""
    squares, counted = accuracy.squares, accuracy.counted
    images = _some(all_images, "image")
    images = images if accuracy.images == all_images else f"{accuracy.images:,} of the {images}"
    if accuracy.is_exact:
        checked = f"You have checked all that is in {images}."
        return [*(_on(each, settings) for each in accuracy.quantities), checked]
    if not squares:
        return [NOT_MEASURED]
    lines = [_on(each, settings) for each in accuracy.quantities if each.true]
    if counted < MIN_SQUARES:
        lines.append(
            f"Too few squares for an interval: correct {MIN_SQUARES - counted} more at least."
        )
    lines.append(_on_mistakes(accuracy, settings))
    if counted < squares:
        lines.append(
            "Images or squares have come or gone, or an Accept has changed what is checked. So the "
            f"interval leaves out the first {_some(squares - counted, 'square')}."
        )
    if counted >= MIN_SQUARES:
        lines.append(f"These are 95% intervals for {images}.")
    return lines


def on_curve(curve: Curve) -> str:
    last = max(curve.scores)
    if curve.best != last:
        return (
            f"The network was clearly better at step {curve.best:,} than now, so the results use "
            "that one."
        )
    if curve.level_from is None or len(curve.scores) < 3:
        return ""
    if 2 * curve.level_from > last:
        return "Accuracy is still rising."
    return f"Training and painting have not clearly helped since step {curve.level_from:,}."


def _on(quantity: Quantity, settings: MeasureSettings) -> str:
    name, found, true = quantity
    if isinstance(name, int):
        start, what, scale, unit = f"{settings.name_of(name)} covers {found:.1%}", "share", 100, "%"
    elif name == "count":
        start, what, scale, unit = f"{_some(round(found), 'object')} found", "number", 1, ""
    else:
        start, what, scale, unit = f"The {name} is {_rounded(found, round)}", "mean", 1, ""
    if not true or true.low == true.high == found:
        return f"{start}."
    finest = 0 if name == "count" else 1 if unit else None
    low, high = (
        _rounded(scale * true.low, math.floor, finest),
        _rounded(scale * true.high, math.ceil, finest),
    )
    return f"{start}; the true {what} is {low}{unit} to {high}{unit}."


def _on_mistakes(accuracy: Accuracy, settings: MeasureSettings) -> str:
    each, squares = accuracy.agreement, _some(accuracy.squares, "square")
    if not settings.as_objects:
        wrong = sum(pixels for (ours, theirs), pixels in each.items() if ours != theirs)
        return f"In {squares}, the network has {wrong / each.total():.1%} of the pixels wrong."
    return (
        f"In {squares} with {_some(each['true'], 'object')}, the network has missed "
        f"{each['missed']}, invented {each['invented']}, split {each['split']} and merged "
        f"{each['merged']}."
    )


def _rounded(value: float, way: Callable[[float], int], finest: int | None = None) -> str:
    """To three digits, with at most ``finest`` decimals."""
    decimals = 2 - math.floor(math.log10(value)) if value > 0 else 0
    decimals = decimals if finest is None else min(decimals, finest)
    return f"{way(round(value * 10**decimals, 6)) / 10**decimals:,.{max(0, decimals)}f}"


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
