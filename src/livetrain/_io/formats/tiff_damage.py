"""Damage that tifffile passes over: it only logs it, or fills in what is missing."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from livetrain._io.formats.ome_xml import check_set_is_whole

_SIGNS_OF_DAMAGE = re.compile("corrupt|invalid (page )?offset|missing|failed to")
# Whether an OME series lacks planes that matter is checked apart.
_HARMLESS = re.compile("OME series|read_micromanager_metadata|read_uic_tag")
_CUT_SHORT = re.compile("truncated (strip|tile)")
_CHECKED_JPEG_BYTES = 2**26  # opening a whole slide must not read it


@contextmanager
def refusing_damage() -> Iterator[None]:
    """Raise where tifffile would log damage, and go on with fewer planes or with zeros."""
    thread, damage = threading.get_ident(), list[str]()

    def intercept(record: logging.LogRecord) -> bool:
        message = record.getMessage()
        if found := _CUT_SHORT.search(message):
            # In the thread that decodes, as tifffile itself did until its release 2026.11.12.
            raise tifffile.TiffFileError(f"it has a {found[0]}")
        is_damage = _SIGNS_OF_DAMAGE.search(message) and not _HARMLESS.search(message)
        if record.thread == thread and is_damage:
            damage.append(message)
        return record.thread != thread

    tifffile.logger().addFilter(intercept)
    try:
        yield
    finally:
        tifffile.logger().removeFilter(intercept)
    if damage:
        raise ValueError(damage[0])


def check_complete(path: Path, series: tifffile.TiffPageSeries) -> None:
    """Raise if a plane, a strip or a tile is not where the file says."""
    ends: list[tuple[int, Any]]
    if series.dataoffset is not None:
        ends = [(series.dataoffset + series.nbytes, series.keyframe)]
    else:
        pages = [page for page in series if page is not None]
        if len(pages) < len(series):
            check_set_is_whole(path)
            raise EOFError("some of its planes are missing")
        # Parts that are blank on purpose have no place either, except in Aperio's slides.
        is_cut = (
            np.any(np.equal(p.databytecounts, 0) & np.not_equal(p.dataoffsets, 0)) for p in pages
        )
        if not series.keyframe.is_svs and any(is_cut):
            raise EOFError("some of its strips or tiles are empty")
        if series.keyframe.compression == tifffile.COMPRESSION.JPEG:
            _check_jpeg(pages)
        ends = [(np.add(p.dataoffsets, p.databytecounts).max(), p) for p in pages]
    if any(end > page.parent.filehandle.size for end, page in ends):
        raise EOFError("the file ends before its pixels do")


def _check_jpeg(pages: list[Any]) -> None:
    """Look for the mark that ends each part. The decoder makes up the rest of one that lacks it."""
    is_small = sum(sum(page.databytecounts) for page in pages) <= _CHECKED_JPEG_BYTES
    for page in pages if is_small and not pages[0].keyframe.is_ndpi else ():
        with Path(page.parent.filehandle.path).open("rb") as file:
            for offset, count in zip(page.dataoffsets, page.databytecounts, strict=True):
                file.seek(offset)
                if count and b"\xff\xd9" not in file.read(count):
                    raise EOFError("it has a truncated strip or tile")
