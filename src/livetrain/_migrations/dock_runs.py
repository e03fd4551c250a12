"""What the runs that earlier releases made on open layers say of their images and strokes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from livetrain._datasets.examples import Example
from livetrain._drawing.object_labels import INSIDE, LOOSE_INSIDE
from livetrain._io.stack import reading
from livetrain.recipes import RecipeConfig

_FIRST_TO_JOIN = 3  # the version of the first runs whose Inside strokes join objects
_GEOMETRY = "scale", "translate", "rotate"


def images_in_settings(settings: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return what ``images.json`` would have."""
    return [
        {
            "name": each["images"][0],
            "shape": each["shape"],
            "layers": each | {"geometry": {key: each[key] for key in _GEOMETRY if key in each}},
        }
        for each in settings.get("dock", ())
    ]


def with_loose_strokes(run: Path, config: RecipeConfig, piece: Example) -> NDArray[Any]:
    """Return a piece's labels as today's runs have them. ``loose/`` lists the loose strokes."""
    labels = loose = piece.read_labels()
    if config.version >= _FIRST_TO_JOIN or not config.sparse or config.kind != "instance":
        return labels
    if (file := run / "loose" / piece.image.name).exists():
        with reading(file):
            loose = tifffile.imread(file).reshape(labels.shape)
    return np.where((labels == INSIDE) & (loose == INSIDE), np.uint8(LOOSE_INSIDE), labels)
