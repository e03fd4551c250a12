"""The sizes that OME-XML declares. tifffile makes a list of that length before it checks them."""

import math
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import tifffile

from livetrain._control import BadInput

MAX_PLANES = 2**22


def check_declared_planes(path: Path, file: tifffile.TiffFile) -> None:
    try:
        root = ElementTree.fromstring(file.ome_metadata or "")
    except ElementTree.ParseError:
        return  # and tifffile does without the metadata too
    planes = _planes(root, file.pages.first.size)
    if planes > MAX_PLANES:  # the first page may be only a thumbnail
        planes = _planes(root, max(page.size for page in file.pages))
    if planes > MAX_PLANES:
        raise BadInput(
            f"{path} declares {planes:,.0f} planes, and the limit is {MAX_PLANES:,}. If its "
            "metadata is wrong, save it again; otherwise split it, or convert it to OME-Zarr."
        )


def _planes(root: ElementTree.Element, page_size: int) -> float:
    declared = listed = steps = 0.0
    for element in root.iter():
        tag, said = element.tag.rpartition("}")[2], element.attrib
        with suppress(KeyError, ValueError, ZeroDivisionError):
            if tag == "Pixels":
                x, y, *others = (abs(float(said[f"Size{axis}"])) for axis in "XYZCT")
                declared += math.prod(others) * max(1, x * y / max(1, page_size))
            elif tag == "TiffData":
                listed += abs(float(said.get("PlaneCount", said.get("NumPlanes", 1))))
            elif tag.startswith("ModuloAlong"):
                steps += abs(
                    (float(said["End"]) - float(said["Start"])) / float(said.get("Step", 1))
                )
    return max(declared, listed, steps)
