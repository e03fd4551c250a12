"""Taking in drafts: the TIFF files in which earlier releases kept the strokes of open layers."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from livetrain._control import make_private_folder
from livetrain._drawing.object_labels import INSIDE
from livetrain._drawing.packed import PackedLabels, read_metadata
from livetrain._io.regions import middle_of, padded, whole


def take_in_drafts(
    data: Path, name: str, pixels: Any, shape: tuple[int, ...], digest: str
) -> list[str]:
    """Move the drafts of an image to a project in the ``data`` folder; return problems. Blocks."""
    problems, names, old_digest = [], set[str](), None
    for file in sorted(data.glob("drafts/*.tif")):
        try:
            their_name, their_shape, theirs = (draft := read_metadata(file)["draft"])["image"]
        except Exception:  # it is no draft
            continue
        old_digest = _old_digest(pixels, shape) if old_digest is None else old_digest
        is_same = theirs == old_digest if theirs and old_digest else their_name == name
        if not (is_same and tuple(their_shape) == shape):
            continue
        layer = draft["name"].removesuffix(" (restored)")
        names.add(layer := f"{layer} {len(names) + 1}" if layer in names else layer)
        layers = {"images": [name], "labels": layer, "is_edited": True}
        try:
            make_private_folder(project := data / "projects" / "layers_from_drafts")
            record = {"name": name, "digest": digest, "layers": layers}
            _write(project / "labels" / file.stem, record, PackedLabels.read(file), draft)
            file.unlink()
        except Exception as error:
            problems.append(
                f"The earlier strokes in {file} could not be brought back: {error}. "
                "Try File > Open, or delete that file."
            )
    return problems


def _write(
    folder: Path, record: dict[str, Any], strokes: PackedLabels, draft: dict[str, Any]
) -> None:
    loose = strokes  # in format 1, all are
    if "loose" in draft:
        marks = np.zeros(strokes.shape, np.uint8)
        for start, stop in draft["loose"]:
            marks.reshape(-1)[start:stop] = INSIDE
        loose = PackedLabels.of(marks)
    folder.mkdir(parents=True, exist_ok=True)
    strokes.write(folder / "strokes.tif", {})
    if loose.tiles:
        loose.write(folder / "loose.tif", {})
    (folder / "image.json").write_text(json.dumps(record | {"shape": strokes.shape}), "utf-8")


def _old_digest(pixels: Any, shape: tuple[int, ...]) -> str:
    with suppress(Exception):  # a lazy image may raise anything
        box = middle_of(whole(shape), padded((256, 256), len(shape), 1))
        window = np.asarray(pixels[box], np.float64)
        if (window != window[(0,) * len(shape)]).any():
            return hashlib.sha256(window.tobytes()).hexdigest()
    return ""
