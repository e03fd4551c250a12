"""Writing a checkpoint's files. Tensors that never change are saved once, in shared files."""

import json
import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from weakref import ref

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from livetrain._control import rename, sync
from livetrain._runs.storage import codec, manifest
from livetrain._runs.storage.checkpoints import (
    FROZEN,
    INDEX,
    STATE,
    WEIGHTS,
    Index,
    Kind,
    SavedCheckpoint,
    Score,
    checksum,
    remove_unused_shared_files,
)
from livetrain._runs.storage.shards import FIXED, Others, leave_file, name_for, shard_of, take_files

_MIN_BYTES = 1 << 20  # below this, a checkpoint is more useful whole


class CheckpointFiles:
    """Writes the checkpoints of one folder. ``resumed`` is an intact one to share tensors with."""

    def __init__(self, resumed: SavedCheckpoint | None) -> None:
        index = resumed.index() if resumed else Index()
        self._checksums = index.crc32
        self._frozen = {
            name: _FrozenTensors(index.shared_files(resumed.run, name) if resumed else None)
            for name in (WEIGHTS, STATE)
        }

    def write(
        self,
        saved: SavedCheckpoint,
        trees: Mapping[str, Any],
        untrained: Collection[int],
        score: Score | None,
        check_writer: Callable[[], None],
        others: Others | None,
    ) -> None:
        """Write ``{file name: tree}``. ``untrained`` has the ids of the tensors to share."""
        encoded = {name: codec.encode(trees[name]) for name in saved.files}
        homes: dict[str, dict[str, Path]] = {}
        try:
            with saved.writing(check_writer) as folder:
                for name, (text, tensors) in encoded.items():
                    own, new, homes[name] = self._frozen[name].split(tensors, untrained)
                    if new:
                        path = folder / f"{Path(name).stem}-{saved.serial:06}.safetensors"
                        self._checksums[path.name] = _write_file(saved.run, path, new)
                        homes[name] |= dict.fromkeys(new, _share(saved.run, path, check_writer))
                    self._checksums[name] = _write_file(saved.run, folder / name, own, text)
                index = self._index(homes)
                if others:
                    index.ranks = others.ranks
                    index.crc32 |= take_files(others, (*saved.files, FIXED), folder)
                fields = {"score": score, **index.model_dump(exclude_defaults=True)}
                (folder / INDEX).write_text(json.dumps(fields))
        except BaseException:
            remove_unused_shared_files(saved.run, check_writer)
            raise
        for name, (_, tensors) in encoded.items():
            self._frozen[name].remember(tensors, homes[name])

    def _index(self, homes: Mapping[str, Mapping[str, Path]]) -> Index:
        shared = {name: sorted({p.name for p in files.values()}) for name, files in homes.items()}
        names = [*shared, *(each for files in shared.values() for each in files)]
        return Index(frozen=shared, crc32={n: self._checksums[n] for n in names})


class RankFiles:
    """Writes the files of a rank other than 0, and those of its frozen weights only once."""

    def __init__(self, rank: int) -> None:
        self._rank = rank
        self._fixed: tuple[dict[str, ref[Tensor]], int] | None = None  # with that file's checksum

    def write(
        self, folder: Path, kind: Kind, trees: Mapping[str, Any], untrained: Collection[int]
    ) -> None:
        """Leave them in a folder inside the run's, where rank 0 looks."""
        folder.mkdir(parents=True, exist_ok=True)
        run = folder.parents[1]
        text, tensors = codec.encode(trees[WEIGHTS])
        fixed = {name: x for name, x in tensors.items() if id(x) in untrained and shard_of(x)}
        kept = folder.with_name(f".{name_for(FIXED, self._rank)}")
        known, crc = self._fixed or ({}, 0)
        is_same = known.keys() == fixed.keys() and all(known[n]() is x for n, x in fixed.items())
        if not (self._fixed and is_same and kept.exists()):
            self._fixed = None
            kept.unlink(missing_ok=True)  # earlier checkpoints have links to it
            crc = _write_file(run, kept, fixed)
            self._fixed = {name: ref(x) for name, x in fixed.items()}, crc
        leave_file(kept, folder, name_for(FIXED, self._rank), crc)
        files = {WEIGHTS: (text, {n: x for n, x in tensors.items() if n not in fixed})}
        files |= {} if kind is Kind.WEIGHTS_ONLY else {STATE: codec.encode(trees[STATE])}
        for name, (text, own) in files.items():
            crc = _write_file(run, written := folder / f".new-{self._rank}", own, text)
            leave_file(written, folder, name_for(name, self._rank), crc)
            written.unlink(missing_ok=True)


def _write_file(run: Path, path: Path, tensors: Mapping[str, Tensor], text: str = "null") -> int:
    """Return its checksum."""
    codec.write(path, tensors, text)
    # safetensors makes files that only their owner can read. Many network drives refuse this.
    with suppress(OSError):
        shutil.copymode(run / manifest.NAME, path)
    return checksum(path)


def _share(run: Path, written: Path, check_writer: Callable[[], None]) -> Path:
    """Move a file to the shared ones, where a writer that has taken over would use its name."""
    path = run / FROZEN / written.name
    sync(written)
    check_writer()
    path.parent.mkdir(exist_ok=True)
    rename(written, path)
    for each in (path.parent, run):
        sync(each)
    return path


class _Split(NamedTuple):
    """Where a checkpoint's tensors go: its own file, a new shared one, or earlier shared ones."""

    own: dict[str, Tensor]
    new: dict[str, Tensor]
    reused: dict[str, Path]


class _FrozenTensors:
    """Knows which tensors of the last checkpoint are in which shared file.

    Snapshots hand on a tensor that has not changed, so its identity is enough to tell.
    """

    def __init__(self, resumed: Sequence[Path] | None) -> None:
        self._earlier = resumed  # the shared files of the checkpoint that was resumed, if any
        self._last: dict[str, tuple[ref[Tensor], Path | None]] = {}

    def split(self, tensors: Mapping[str, Tensor], untrained: Collection[int]) -> _Split:
        """Sort the tensors. ``untrained`` has the ids of those that no optimizer changes."""
        new, reused = {}, {}
        for name, tensor in tensors.items():
            if id(tensor) not in untrained:
                continue
            if name not in self._last:
                file = self._find_earlier(name, tensor)
                if not file and self._earlier is not None:
                    continue  # the next checkpoint will show whether it changes
            elif self._last[name][0]() is tensor:
                file = self._last[name][1]
            else:
                continue  # it changes all the same, as running statistics do
            if file and file.exists():
                reused[name] = file
            else:
                new[name] = tensor
        if sum(tensor.nbytes for tensor in new.values()) < _MIN_BYTES:
            new = {}
        return _Split(
            {n: t for n, t in tensors.items() if n not in new and n not in reused}, new, reused
        )

    def remember(self, tensors: Mapping[str, Tensor], files: Mapping[str, Path]) -> None:
        self._last = {name: (ref(tensor), files.get(name)) for name, tensor in tensors.items()}
        self._earlier = ()

    def _find_earlier(self, name: str, tensor: Tensor) -> Path | None:
        for path in reversed(self._earlier or ()):
            with suppress(OSError, SafetensorError), safe_open(path, "pt") as file:
                stored = file.get_tensor(name)
                is_alike = (stored.shape, stored.dtype) == (tensor.shape, tensor.dtype)
                return path if is_alike and torch.equal(_bytes(stored), _bytes(tensor)) else None
        return None


def _bytes(tensor: Tensor) -> Tensor:
    return tensor.cpu().contiguous().flatten().view(torch.uint8)
