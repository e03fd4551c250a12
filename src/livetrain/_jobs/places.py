"""Where a command must not write, because it would spoil what it reads."""

import os
from collections.abc import Iterable
from pathlib import Path

from livetrain._control import BadInput
from livetrain._datasets.folders import is_single, on_disk
from livetrain.recipes import RecipeConfig

_RUN_ENTRIES = ("checkpoints", "frozen", "run.json", "findings.json", "history.jsonl", "lock")


def check_outside_data(folder: Path, data: Iterable[Path]) -> None:
    """Refuse to add files to a folder of images or labels. Results in a subfolder are not read."""
    for path in map(on_disk, data):
        if _is_inside(folder, path) if is_single(path) else _is_same(folder, path):
            raise BadInput(
                f"Writing to {folder} would overwrite the data in {path}, or be taken for more of "
                "it. Choose another folder."
            )


def check_outside_run(out: Path, run: Path) -> None:
    """Refuse a place among a run's own files."""
    if any(_is_inside(out, run / name) for name in _RUN_ENTRIES):
        raise BadInput(f"{out} is part of the run {run}. Choose another place.")


def data_of(config: RecipeConfig, run: Path | None) -> list[Path]:
    """Return where a run reads its images and labels when it is resumed."""
    paths = config.images, config.labels, config.strokes
    return [run / path for path in paths if path] if run else []


def real(path: Path) -> Path:
    """Follow all links. `Path.resolve` would raise for a loop of them."""
    return Path(os.path.realpath(path))


def _is_inside(path: Path, outer: Path) -> bool:
    return any(_is_same(each, outer) for each in (real(path), *real(path).parents))


def _is_same(a: Path, b: Path) -> bool:
    try:
        return real(a).samefile(b)  # which also knows of mounts, and of letter case
    except OSError:
        return real(a) == real(b)
