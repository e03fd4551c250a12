"""What a script's own words say of a call: which data it is for, and whether it reads a loss."""

import linecache
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache, reduce
from itertools import islice
from operator import and_
from types import CodeType

from livetrain._integrity.sites import Calls, is_users, users_frames

_SPLITS = {
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    "test": "test",
    **dict.fromkeys(("train", "training"), "train"),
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
                if isinstance(value, str) and (word := value.lower()) in (*_SPLITS, "eval"):
                    return _SPLITS.get(word, "val")
    return ""


def splits_named(places: Sequence[Calls]) -> list[str]:
    """Return "val", "test", "train" or "" for each, by the words in which they differ.

    So ``test(train_loader)`` beside ``test(test_loader)`` is for the training data.
    """
    words = [Counter(x for call in calls for x in _splits_in(*call)) for calls in places]
    shared = reduce(and_, words) if len(words) > 1 else Counter()
    return [next((x for x in _SPLITS.values() if own[x] > shared[x]), "") for own in words]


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
def _splits_in(code: CodeType, offset: int) -> list[str]:
    words = re.findall("[A-Z]?[a-z]+", " ".join(_text_of(code, offset)))
    return [_SPLITS[word] for word in map(str.lower, words) if word in _SPLITS]


def _text_of(code: CodeType, offset: int) -> tuple[str, str]:
    """Return what a call is assigned or added to, and its first line."""
    line, last_line, start, end = next(islice(code.co_positions(), offset // 2, None))
    if not (line and is_users(code.co_filename)):
        return "", ""
    text = linecache.getline(code.co_filename, line)
    before, call = text[:start], text[start : end if last_line == line else None]
    return "" if re.search("[,{\"']", before) else before, call
