"""Labels for single slices of a volume, as the Cell Tracking Challenge names them.

``man_seg_007_012.tif`` is for slice 12 of ``t007.tif``, counted from 0.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from livetrain._control import BadInput
from livetrain._io.axes import IF_WRONG_AXES
from livetrain._io.formats.lazy import indexed
from livetrain._io.names import Name
from livetrain._io.stack import Stack

_STEM = re.compile(r"(man_seg_\d+)_(\d+)")


def is_for_a_slice(labels: Path) -> bool:
    return bool(_STEM.fullmatch(labels.stem))


def by_volume(labels: Sequence[Name]) -> list[Name]:
    """Name the slices of each volume as one sequence, so that only the volume's number counts."""
    found = dict[Path, Name]()
    for name in labels:
        if match := _STEM.fullmatch(name.path.stem):
            name = Name.of(name.path.with_stem(f"{match[1]}_*"), name.folder, match[1])
        found[name.path] = name
    return list(found.values())


def slice_for(labels: Path, volume: Stack) -> Stack:
    """Return the slice that a label file is for."""
    if (z := int(labels.stem.rpartition("_")[2])) >= volume.size("Z"):
        raise BadInput(
            f"By its name, {labels} is for slice {z} of {volume.name}, which has "
            f"{volume.size('Z')}. Rename it.",
            IF_WRONG_AXES,
        )
    return Stack(
        f"{volume.name}, slice {z}",
        indexed(volume.pixels, tuple(z if axis == "Z" else slice(None) for axis in volume.axes)),
        volume.axes.replace("Z", ""),
        {axis: step for axis, step in volume.spacing.items() if axis != "Z"},
        volume.unit,
        notes=("is taken alone, as its labels are. Slices with no labels are left out.",),
        channel_names=volume.channel_names,
    )
