"""Finding the user's lines in a stack: not torch's, the standard library's or ours."""

import linecache
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import FrameType

import numpy
import torch

from livetrain._control import Site

Trail = tuple[tuple[str, int], ...]
"""The user's lines in a stack, innermost first. Cheap enough to take at every op."""

_DEPTH = 3
_LIBRARIES = tuple(
    f"{folder}{os.sep}"
    for folder in (
        Path(torch.__file__).parent,
        Path(numpy.__file__).parent,
        Path(__file__).parents[1],
    )
)
# Their loops stand between the user's lines, as ours does.
_FRAMEWORKS = tuple(
    f"-packages{os.sep}{name}{os.sep}" for name in ("lightning", "fastai", "fastcore")
)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_GENERATED = ("<frozen ", "<eval_with_key>")


@cache
def _is_users(path: str) -> bool:
    if path.startswith(_LIBRARIES + _GENERATED) or "torchinductor_" in path:
        return False
    if any(folder in path for folder in _FRAMEWORKS):
        return False
    return not path.startswith(_STANDARD_LIBRARY) or "-packages" in path


def trail_here(start: FrameType | None = None) -> Trail:
    """Return the user's lines that led to this call, or to the frame ``start``."""
    trail: Trail = ()
    frame: FrameType | None = start or sys._getframe(1)
    while frame and len(trail) < _DEPTH:  # twice a step; `traceback.walk_stack` is much slower
        if _is_users(path := frame.f_code.co_filename):
            trail += ((path, frame.f_lineno),)
        frame = frame.f_back
    return trail


def frames_of(error: BaseException) -> list[tuple[FrameType, int]]:
    """Return the frames that an exception has passed, innermost first."""
    return list(traceback.walk_tb(error.__traceback__))[::-1]


def trail_of(error: BaseException, skip: int = 0) -> Trail:
    """Return the user's lines that led to an exception, less its ``skip`` innermost frames."""
    frames = frames_of(error)
    lines = ((frame.f_code.co_filename, line) for frame, line in frames[skip:])
    trail = tuple(line for line in lines if _is_users(line[0]))
    if frames and (caller := frames[-1][0].f_back):
        trail += trail_here(caller)
    return trail[:_DEPTH]


def sites(**trails: Trail) -> tuple[Site, ...]:
    """Turn trails, keyed by their role, into sites. An empty trail gives none."""
    return tuple(
        Site(
            path=trail[0][0],
            line=trail[0][1],
            role=role.replace("_", " "),
            source=linecache.getline(*trail[0]).strip(),
            callers=tuple(f"{path}:{line}" for path, line in trail[1:]),
        )
        for role, trail in trails.items()
        if trail
    )


def at(trail: Trail) -> str:
    """Return " at train.py:14" for use in a sentence, or nothing if the line is unknown."""
    return f" at {Path(trail[0][0]).name}:{trail[0][1]}" if trail else ""


def listing(names: Iterable[object], limit: int = 6) -> str:
    """Join names for use in a sentence, and count those past the limit."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest
