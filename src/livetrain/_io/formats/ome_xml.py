"""The OME-XML of a TIFF: which files hold its planes, and how many it declares."""

import math
import re
import struct
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from xml.etree import ElementTree

import tifffile

from livetrain._control import BadInput

_DESCRIPTION_TAG = 270
_MAX_XML_BYTES = 2**28
_FILE_NAME = re.compile(rb"""FileName=["']([^"']*)""")
MAX_PLANES = 2**22


def shared_xml(path: Path) -> str | None:
    """Return the OME-XML of a file that only refers to it, in another TIFF or a companion file."""
    with suppress(OSError, ElementTree.ParseError):
        if (root := _root_elsewhere(path, _description(path))) is not None:
            root.attrib.pop("UUID", None)  # or tifffile would take this file for that one
            return ElementTree.tostring(root, encoding="unicode")
    return None


def file_sets(files: Sequence[Path]) -> list[list[Path]]:
    """Return each group of these files that holds one image together, in its XML's order."""
    listed, seen, sets = set(files), set[Path](), dict[frozenset[Path], list[Path]]()
    for path in files:
        # Each file of a set may repeat the whole XML, and opening a pipe would never end.
        if path in seen or ".tif" not in path.suffix.lower() or not path.is_file():
            continue
        with suppress(OSError, ElementTree.ParseError):  # opening it will say what is wrong
            for names in _files_by_image(path):
                members = [file for name in names if (file := path.parent / name) in listed]
                seen.update(members)
                if len(members) > 1:
                    sets[frozenset(members)] = members
    return list(sets.values())


def check_set_is_whole(path: Path) -> None:
    """Raise if a file that holds planes of the same image as this one is not there."""
    sets = (names for names in _files_by_image(path) if len(names) > 1)
    if absent := [name for names in sets for name in names if not (path.parent / name).exists()]:
        raise BadInput(
            f"{path} is a part of an image in several files, and {absent[0]} is missing"
            f"{f' (like {len(absent) - 1} more)' * (len(absent) > 1)}. Keep all the parts in the "
            "same folder, under their original names. To use this part alone, open it in ImageJ "
            "and save it as TIFF."
        )


def ome_pixels(file: tifffile.TiffFile, index: int) -> ElementTree.Element:
    """Return the element that describes one of tifffile's series."""
    images = _all_pixels(file.ome_metadata or "")
    if len(images) != len(file.series):  # tifffile leaves out those that have no pixels here
        images = [each for each in images if _is_present(each, Path(file.filehandle.path))]
    return images[index]


@lru_cache(maxsize=1)  # a plate has a thousand series
def _all_pixels(xml: str) -> list[ElementTree.Element]:
    return ElementTree.fromstring(xml).findall("{*}Image/{*}Pixels")


def _is_present(pixels: ElementTree.Element, path: Path) -> bool:
    names = {uuid.get("FileName", path.name) for uuid in pixels.iterfind("{*}TiffData/{*}UUID")}
    is_elsewhere = names and not any((path.parent / name).exists() for name in names)
    return pixels.find("{*}TiffData") is not None and not is_elsewhere


def _files_by_image(path: Path) -> list[list[str]]:
    text = _description(path)
    if (root := _root_elsewhere(path, text)) is None:
        if len(set(_FILE_NAME.findall(text))) < 2:  # most files need no parsing
            return []
        root = ElementTree.fromstring(text)
    return [
        list(dict.fromkeys(uuid.get("FileName", "") for uuid in image.iterfind(".//{*}UUID")))
        for image in root.iterfind("{*}Image")
    ]


def _root_elsewhere(path: Path, description: bytes) -> ElementTree.Element | None:
    if b"BinaryOnly" not in description:
        return None
    reference = ElementTree.fromstring(description).find("{*}BinaryOnly")
    other = path.parent / ("" if reference is None else reference.get("MetadataFile", ""))
    if not other.is_file():
        return None
    is_companion = other.suffix.lower() in (".ome", ".xml")
    return ElementTree.fromstring(other.read_bytes() if is_companion else _description(other))


def _description(path: Path) -> bytes:
    return text_tag(path, _DESCRIPTION_TAG)


def text_tag(path: Path, code: int) -> bytes:
    """Return a long text of a TIFF's first page. tifffile would take a second for 2,000 files."""
    with suppress(struct.error, ValueError, OverflowError), path.open("rb") as file:
        header = file.read(16)
        order = "<" if header.startswith(b"II") else ">"
        is_big = b"+" in header[2:4]
        count, entry = (
            struct.Struct(order + f) for f in (("Q", "HHQQ") if is_big else ("H", "HHII"))
        )
        file.seek(*struct.unpack_from(order + ("8xQ" if is_big else "4xI"), header))
        (tags,) = count.unpack(file.read(count.size))
        for tag, _, length, offset in entry.iter_unpack(file.read(min(tags, 256) * entry.size)):
            if tag == code and 8 < length < _MAX_XML_BYTES:
                file.seek(offset)
                return file.read(length).rstrip(b"\0")
    return b""


def check_declared_planes(path: Path, file: tifffile.TiffFile) -> None:
    """Raise for absurd sizes. tifffile makes a list of that length before it checks them."""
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
