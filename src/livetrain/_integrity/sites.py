"""Finding the user's lines in a stack: not those of Python, of livetrain or of a library."""

import linecache
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import islice
from pathlib import Path
from types import CodeType, FrameType

import torch

from livetrain._control import Site

CallStack = tuple[tuple[str, int], ...]
"""The user's lines in a stack, innermost first. Cheap enough to take at every op."""
Calls = tuple[tuple[CodeType, int], ...]
"""The same with each call's offset in its code, which tells two on one line apart."""

_DEPTH = 3
_NEVER_USERS = f"{Path(torch.__file__).parent}{os.sep}", f"{Path(__file__).parents[1]}{os.sep}"
_COMMANDS = f"{Path(__file__).parents[1] / '_cli'}{os.sep}"
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_GENERATED = ("<frozen ", "<eval_with_key>", "torchinductor_", "transformers_modules")
_users_packages: set[Path] = set()


@cache
def is_users(path: str) -> bool:
    if path.startswith(_NEVER_USERS) or any(mark in path for mark in _GENERATED):
        return False
    if package := _installed_package(path):
        return package in _users_packages
    return not path.startswith(_STANDARD_LIBRARY)


def _installed_package(path: str) -> Path | None:
    """Return the top-level package or module that a file is part of, if pip has installed it."""
    for part in (Path(path), *Path(path).parents):
        if part.parent.name.endswith("-packages"):
            return part
        if str(part.parent) in sys.path:
            return part if any(part.parent.glob("*.dist-info")) else None
    return None


def stack_of_caller() -> CallStack:
    """Return the user's lines that called livetrain.

    If the caller is an installed package, such as a napari plugin, it is the user's from now on.
    """
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if (path := frame.f_code.co_filename).startswith(_COMMANDS):
            return ()  # the user wrote no code
        if not path.startswith(_NEVER_USERS):
            mark_file_as_users(path)
            break
    return stack_here()


def mark_as_users(*functions: object) -> None:
    """Take the packages of these functions for the user's own, even if pip has installed them."""
    for function in functions:
        while isinstance(function, partial):
            function = function.func
        if code := getattr(function, "__code__", None):
            mark_file_as_users(code.co_filename)


def mark_file_as_users(path: str) -> None:
    if (package := _installed_package(path)) and package not in _users_packages:
        _users_packages.add(package)
        is_users.cache_clear()


def stack_here(start: FrameType | None = None) -> CallStack:
    """Return the user's lines that led to this call, or to the frame ``start``."""
    stack: CallStack = ()
    frame: FrameType | None = start or sys._getframe(1)
    while frame:  # twice a step; `traceback.walk_stack` is much slower
        if is_users(path := frame.f_code.co_filename):
            stack += ((path, frame.f_lineno),)
            if len(stack) == _DEPTH:
                break
        frame = frame.f_back
    return stack


def users_frames() -> Iterator[FrameType]:
    """Yield the user's functions that are running on this thread, innermost first."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return (frame for frame in frames if is_users(frame.f_code.co_filename))


def calls_here(depth: int = 2 * _DEPTH) -> Calls:
    return tuple((frame.f_code, frame.f_lasti) for frame in islice(users_frames(), depth))


def frames_of(error: BaseException) -> list[tuple[FrameType, int]]:
    """Return the frames that an exception has passed, innermost first."""
    return list(traceback.walk_tb(error.__traceback__))[::-1]


def stack_of(error: BaseException, skip: int = 0) -> CallStack:
    """Return the user's lines that led to an exception, less its ``skip`` innermost frames."""
    frames = frames_of(error)
    lines = ((frame.f_code.co_filename, line) for frame, line in frames[skip:])
    stack = tuple(line for line in lines if is_users(line[0]))
    if frames and (caller := frames[-1][0].f_back):
        stack += stack_here(caller)
    return stack[:_DEPTH]


def sites(**stacks: CallStack) -> tuple[Site, ...]:
    """Turn stacks, keyed by their role, into sites. An empty stack gives none."""
    return tuple(
        Site(
            path=stack[0][0],
            line=stack[0][1],
            role=role.replace("_", " "),
            source=linecache.getline(*stack[0]).strip(),
            callers=tuple(f"{path}:{line}" for path, line in stack[1:]),
        )
        for role, stack in stacks.items()
        if stack
    )


def at(stack: CallStack) -> str:
    """Return " at train.py:14" for use in a sentence, or nothing if the line is unknown."""
    return f" at {Path(stack[0][0]).name}:{stack[0][1]}" if stack else ""


def listing(names: Iterable[object], limit: int = 6) -> str:
    """Join names for use in a sentence, and count those past the limit."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest
