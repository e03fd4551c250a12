"""Writing a checkpoint's files."""

import json
import shutil
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import Tensor

from livetrain._control import rename, sync
from livetrain._runs import codec, frozen, manifest
from livetrain._runs.checkpoints import (
    INDEX,
    STATE,
    WEIGHTS,
    SavedCheckpoint,
    checksum,
    remove_unused_shared_files,
)
from livetrain._runs.frozen import FrozenTensors
from livetrain._runs.scores import Score


class CheckpointWriter:
    """Writes the checkpoints of one folder. ``resumed`` is an intact one to share tensors with."""

    def __init__(self, resumed: SavedCheckpoint | None) -> None:
        self._checksums = resumed.checksums() if resumed else {}
        self._frozen = {
            name: FrozenTensors(resumed.shared_files(name) if resumed else None)
            for name in (WEIGHTS, STATE)
        }

    def write(
        self,
        saved: SavedCheckpoint,
        trees: Mapping[str, Any],
        untrained: Collection[int],
        score: Score | None,
        check_writer: Callable[[], None],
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
                        self._write_file(saved.run, path, new, "null")
                        homes[name] |= dict.fromkeys(new, _share(saved.run, path, check_writer))
                    self._write_file(saved.run, folder / name, own, text)
                (folder / INDEX).write_text(json.dumps(self._index(homes, score)))
        except BaseException:
            remove_unused_shared_files(saved.run, check_writer)
            raise
        for name, (_, tensors) in encoded.items():
            self._frozen[name].remember(tensors, homes[name])

    def _write_file(self, run: Path, path: Path, tensors: Mapping[str, Tensor], text: str) -> None:
        codec.write(path, tensors, text)
        self._checksums[path.name] = checksum(path)
        # safetensors makes files that only their owner can read. Many network drives refuse this.
        with suppress(OSError):
            shutil.copymode(run / manifest.NAME, path)

    def _index(self, homes: Mapping[str, Mapping[str, Path]], score: Score | None) -> Any:
        shared = {name: sorted({p.name for p in files.values()}) for name, files in homes.items()}
        names = [*shared, *(each for files in shared.values() for each in files)]
        return {"score": score, "frozen": shared, "crc32": {n: self._checksums[n] for n in names}}


def _share(run: Path, written: Path, check_writer: Callable[[], None]) -> Path:
    """Move a file to the shared ones, where a writer that has taken over would use its name."""
    path = run / frozen.FOLDER / written.name
    sync(written)
    check_writer()
    path.parent.mkdir(exist_ok=True)
    rename(written, path)
    for each in (path.parent, run):
        sync(each)
    return path
