"""What the settings in a run folder or a model file may be. Anyone may have edited them."""

import math
import os
import re
import reprlib
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from livetrain._control import BadInput
from livetrain._io.stack import MAX_CHANNELS, MAX_PIXELS

Test = Callable[[Any], bool]
Rule = tuple[Test, str]
Blame = Callable[[str], BadInput]

MODEL_SETTINGS = (
    "kind",
    "sparse",
    "axes",
    "likely_axes",
    "overruled_axes",
    "background",
    "background_value",
    "palette",
    "ignore",
    "stack",
    "ndim",
    "channels",
    "channel_names",
    "size",
    "network",
    "version",
)
"""Those that a model file holds. The others are about training, or name the author's files."""
OPTIONAL_SETTINGS = {
    "background_value": None,
    "palette": None,
    "ignore": None,
    "stack": False,
    "channel_names": None,
    "network": None,
}
"""Their values where they are absent, as they may be from an earlier release."""
OPTIONAL_MODEL_SETTINGS = OPTIONAL_SETTINGS | {"version": 2}


def check_settings(settings: Mapping[str, Any], run: Path) -> None:
    """Raise unless the settings of a recipe's run are complete and make sense."""

    def blame(cause: str) -> BadInput:
        return BadInput(f"In {run / 'run.json'}, {cause}. Correct it, or restore it from a backup.")

    _check(settings, {"epochs": _or_null(_whole(0, 2**63))}, "settings.", blame)
    _check_exactly(
        OPTIONAL_SETTINGS | {"strokes": None} | settings["recipe"],
        _RECIPE,
        "settings.recipe",
        blame,
    )
    if "classes" in settings:
        _check_classes(settings, "settings.", blame)
    if "dock" in settings:
        _check(settings, {"dock": _list_of(_MAPPING, least=1)}, "settings.", blame)
        for number, layers in enumerate(settings["dock"]):
            _check(layers, _LAYERS, f"settings.dock[{number}].", blame)


def check_model_description(description: Mapping[str, Any], blame: Blame) -> None:
    """Raise unless the JSON data of a model file is complete and makes sense."""
    _check(description, {"recipe": _MAPPING}, "", blame)
    rules = {key: _RECIPE[key] for key in MODEL_SETTINGS}
    _check_exactly(OPTIONAL_MODEL_SETTINGS | description["recipe"], rules, "recipe", blame)
    _check_classes(description, "", blame)


def _check_classes(found: Mapping[str, Any], prefix: str, blame: Blame) -> None:
    _check(found, {"classes": _list_of(_MAPPING)}, prefix, blame)
    for number, each in enumerate(found["classes"]):
        _check_exactly(each, _CLASS, f"{prefix}classes[{number}]", blame)


def _check_exactly(found: Any, rules: Mapping[str, Rule], where: str, blame: Blame) -> None:
    _check(found, rules, f"{where}.", blame)
    if unknown := sorted(found.keys() - rules.keys()):
        raise blame(f"{where} has the unknown field {reprlib.repr(unknown[0])}")


def _check(found: Any, rules: Mapping[str, Rule], prefix: str, blame: Blame) -> None:
    for key, (test, wanted) in rules.items():
        if key not in found:
            raise blame(f"{prefix}{key} is missing")
        if not test(found[key]):
            value = "null" if found[key] is None else reprlib.repr(found[key])
            raise blame(f"{prefix}{key} is {value}, but must be {wanted}")


def _whole(least: int, most: int) -> Rule:
    wanted = f"a whole number from {least} to {most:,}"
    return lambda value: type(value) is int and least <= value <= most, wanted


def _one_of(*options: Any) -> Rule:
    wanted = " or ".join(map(repr, options))
    return lambda value: type(value) is type(options[0]) and value in options, wanted


def _or_null(rule: Rule) -> Rule:
    return lambda value: value is None or rule[0](value), f"null or {rule[1]}"


def _list_of(rule: Rule, least: int = 0, most: float = math.inf) -> Rule:
    def test(value: Any) -> bool:
        return isinstance(value, list) and least <= len(value) <= most and all(map(rule[0], value))

    return test, f"a list{' that is not empty' * least}, each item {rule[1]}"


def _is_axes(value: Any) -> bool:
    is_known = isinstance(value, str) and {"Y", "X"} <= set(value) <= set("TCZYX")
    return is_known and len(set(value)) == len(value)


def _is_path(value: Any) -> bool:
    try:
        return isinstance(value, str) and b"\0" not in os.fsencode(value)
    except UnicodeError:
        return False


def _is_colour(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch("#[0-9a-fA-F]{6}", value))


def _is_shape(value: Any) -> bool:
    return _list_of(_whole(1, MAX_PIXELS), 2, 32)[0](value) and math.prod(value) <= MAX_PIXELS


_TEXT: Rule = lambda value: isinstance(value, str), "text"
_FLAG: Rule = lambda value: isinstance(value, bool), "true or false"
_MAPPING: Rule = lambda value: isinstance(value, dict), "a set of fields"
_LABEL = _whole(-(2**63), 2**63 - 1)
_PATH: Rule = _is_path, "a path"
_AXES: Rule = _is_axes, "axes such as ZCYX"
_SECONDS: Rule = (
    lambda value: type(value) in (int, float) and 0 < value <= sys.float_info.max,
    "a number above 0",
)

_RECIPE: dict[str, Rule] = {
    "kind": _TEXT,
    "sparse": _FLAG,
    "images": _PATH,
    "labels": _PATH,
    "strokes": _or_null(_PATH),
    "axes": _or_null(_AXES),
    "likely_axes": _or_null(_AXES),
    "overruled_axes": _or_null(_TEXT),  # as a file had them, so with any letters
    "background": _or_null(_one_of("black", "white")),
    "background_value": _or_null(_LABEL),
    "palette": _or_null(_list_of(_whole(-1, 0xFFFFFF), most=2**16)),
    "ignore": _or_null(
        (lambda value: value == "none" or _LABEL[0](value), f"'none' or {_LABEL[1]}")
    ),
    "stack": _FLAG,
    "ndim": _or_null(_one_of(2, 3)),
    "channels": _or_null(_list_of(_whole(0, MAX_CHANNELS - 1), most=MAX_CHANNELS)),
    "channel_names": _or_null(_list_of(_TEXT, most=MAX_CHANNELS)),
    "size": _TEXT,
    "network": _or_null(_TEXT),
    "validation": _list_of(_TEXT),
    "seed": _whole(0, 2**32),
    "seconds": _or_null(_SECONDS),
    "threads": _or_null(_whole(1, 1024)),
    "start_from": _or_null(_PATH),
    "version": _one_of(1, 2, 3),
}
_CLASS: dict[str, Rule] = {
    "value": _LABEL,
    "name": _TEXT,
    "colour": (_is_colour, "a colour such as #ff8800"),
}
_LAYERS: dict[str, Rule] = {
    "images": _list_of(_TEXT, least=1),
    "labels": _TEXT,
    "shape": (_is_shape, f"the shape of an image of up to {MAX_PIXELS:,} values"),
    "rgb": _FLAG,
    "channels_first": _FLAG,
}
