"""The tensors of a model that is split over several ranks, each of which saves its own files."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from livetrain._control import rename, sync

WAITING = "shards"  # the folder in which they wait for rank 0's checkpoint
FIXED = "fixed.safetensors"  # a rank's parts of the weights that no optimizer trains
_ATTRIBUTE = "livetrain_shard"


class Shard(NamedTuple):
    """Where a tensor lies in a whole one. ``split`` has the axis of that for each of the mesh."""

    shape: tuple[int, ...]
    start: tuple[int, ...]
    split: tuple[int | None, ...]


class Share(NamedTuple):
    """What one rank reads. ``part_of`` gives its place and size in a tensor, or None for all."""

    rank: int
    part_of: Callable[[Shard], tuple[Shard, tuple[int, ...]] | None]


class Others(NamedTuple):
    """The other ranks' files of a checkpoint. They lie in ``folder``, which ``wait`` waits for."""

    ranks: int
    folder: Path
    wait: Callable[[Callable[[], bool]], object]


def shard_of(tensor: object) -> Shard | None:
    return getattr(tensor, "__dict__", {}).get(_ATTRIBUTE)


def as_shard(tensor: Tensor, shard: Shard | None) -> Tensor:
    if shard:
        vars(tensor)[_ATTRIBUTE] = shard
    return tensor


def name_for(name: str, rank: int) -> str:
    """Return that of a rank's own ``weights.safetensors``, for example."""
    return name.replace(".", f"-rank{rank}.") if rank else name


def leave_file(written: Path, folder: Path, name: str, crc: int) -> None:
    """Put a file where rank 0 looks. It appears whole, with its checksum in front."""
    sync(written)
    _link(written, hidden := folder / f".{name}")
    rename(hidden, folder / f"{crc}-{name}")


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # this disk has no links
        shutil.copy(source, target)


def take_files(others: Others, names: tuple[str, ...], checkpoint: Path) -> dict[str, int]:
    """Put the other ranks' files into a checkpoint, and return their checksums. Blocks."""
    wanted = {name_for(name, rank) for name in names for rank in range(1, others.ranks)}

    def present() -> dict[str, Path]:
        return {path.name.partition("-")[2]: path for path in others.folder.glob("[!.]*")}

    others.wait(lambda: wanted <= present().keys())
    if missing := wanted - (found := present()).keys():
        raise OSError(f"another rank has not written {min(missing)}; all need this folder")
    for name in wanted:
        _link(found[name], checkpoint / name)
    return {name: int(found[name].name.partition("-")[0]) for name in wanted}


def remove_waiting(run: Path, is_needed: Callable[[str], bool]) -> None:
    for folder in (run / WAITING).glob("*"):
        if not is_needed(folder.name):
            shutil.rmtree(folder, ignore_errors=True)
