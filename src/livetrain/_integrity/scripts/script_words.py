"""What a script's own words say of a call: which data it is for, and whether it reads a loss."""

import linecache
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from types import CodeType

from livetrain._integrity.sites import Calls, is_users, users_frames

_SPLITS = {
    "val": re.compile(r"val(?!ue)[a-z]*"),
    "test": re.compile(r"test[a-z]*"),
    "train": re.compile(r"tr|train(?!er)[a-z]*"),
}
_SCORES = re.compile("(?i)eval|test|loss|acc|score")
_SPLIT_VALUES = {
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "val"),
    **dict.fromkeys(("train", "training"), "train"),
    "test": "test",
}
_SPLIT_VARIABLES = "split", "phase", "mode", "stage", "subset", "name"
_A_WHOLE_LOSS = re.compile(
    r"\b((v|val|valid|validation|test|eval|total|running|epoch|batch)_?)?"
    r"loss(es|_sum|_fn|_func|_function)?\b|\bcriterion\b"
)


def split_here() -> str:
    """Return the part of the data that a loop such as ``for split in ("train", "val")`` is at."""
    for frame in islice(users_frames(), 3):
        for name in _SPLIT_VARIABLES:
            if name in frame.f_code.co_varnames or name in frame.f_code.co_names:
                value = frame.f_locals.get(name)
                if isinstance(value, str) and value.lower() in _SPLIT_VALUES:
                    return _SPLIT_VALUES[value.lower()]
    return ""


def splits_named(places: Sequence[Calls]) -> list[str]:
    """Return "val", "test", "train" or "" for each, by the call in which it parts from another.

    Only where they first part do variables count: further out, all may lie within ``train``.
    """

    def beside(own: Calls, other: Calls) -> str:
        parted = ((a, b) for a, b in zip(own, other, strict=False) if a != b)
        for depth, (a, b) in enumerate(parted):
            if a[0] is b[0]:
                words = _splits_in(*a, not depth) - _splits_in(*b, not depth)
                return next((split for split in _SPLITS if split in words), "")
        return ""

    return [next(filter(None, (beside(own, x) for x in places)), "") for own in places]


def is_only_a_test(calls: Calls) -> bool:
    return {split for call in calls for split in _splits_in(*call, True)} == {"test"}


@lru_cache(256)
def reads_a_loss(code: CodeType, offset: int) -> bool:
    """A product, as with the size of the batch, is no loss of a batch. Nor is a sum so far."""
    target, call = _text_of(code, offset)
    if not call:
        return False
    last_line = max(filter(None, (each[0] for each in code.co_positions())))
    function = "".join(linecache.getlines(code.co_filename)[code.co_firstlineno - 1 : last_line])
    name = re.sub(r"^float\(|\)$|\.\w+\(.*", "", call.strip())
    is_sum = name.isidentifier() and re.search(rf"\b{name}\s*(\+=|=\s*{name}\s*\+)", function)
    if is_sum or re.search(r"[\w)\]]\s*[*/]", call):
        return False
    return bool(_A_WHOLE_LOSS.search(f"{target} {call}"))


@lru_cache(256)
def _splits_in(code: CodeType, offset: int, by_variables: bool) -> set[str]:
    """Variables come before the names of functions, since ``test`` may be given any data."""
    text = " ".join(_text_of(code, offset))
    variables = re.sub(r"\w+\(", " ", text) * by_variables
    if (found := _splits_among(variables)) or re.search(r"\beval_", variables):
        return found or {"val"}
    # A function that trains may validate too, but not one such as `evaluate_train`.
    return {
        split
        for name in re.findall(r"(\w+)\(", text)
        for split in _splits_among(name)
        if split != "train" or _SCORES.search(name)
    }


def _splits_among(text: str) -> set[str]:
    text = re.sub(r"\bdev_?(?=set|loader|data|loss)", "val_", text)  # alone, it may be a device
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+", text)]
    return {split for split, names in _SPLITS.items() if any(map(names.fullmatch, words))}


def _text_of(code: CodeType, offset: int) -> tuple[str, str]:
    """Return what a call is assigned or added to, and its first line."""
    line, last_line, start, end = next(islice(code.co_positions(), offset // 2, None))
    if not (line and is_users(code.co_filename)):
        return "", ""
    text = linecache.getline(code.co_filename, line)
    before, call = text[:start].rpartition(";")[2], text[start : end if last_line == line else None]
    return "" if re.search("[,{\"']", before) else before, call
