"""PNG, JPEG, BMP and GIF. The frames of an animation are time points."""

import re
import struct
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import (
    BmpImagePlugin,
    ExifTags,
    GifImagePlugin,
    Image,
    ImageFile,
    ImageSequence,
    JpegImagePlugin,
    PngImagePlugin,
)

from livetrain._control import BadInput
from livetrain._io.axes import COLOUR
from livetrain._io.formats.arranging import upright
from livetrain._io.formats.raw import RawImage, calibration, microns_from_dpi
from livetrain._io.stack import LazyPixels, check_decodable

_READERS: dict[bytes, type[ImageFile.ImageFile]] = {
    rb"\x89PNG": PngImagePlugin.PngImageFile,
    rb"\xff\xd8\xff": JpegImagePlugin.JpegImageFile,
    rb"BM.{12}[\x0c-\x7c]\0\0\0": BmpImagePlugin.BmpImageFile,
    rb"GIF8[79]a": GifImagePlugin.GifImageFile,
}
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif")
SIGNATURE = b"|".join(_READERS)


def read(path: Path) -> list[RawImage]:
    with _open(path) as file:
        frames = getattr(file, "n_frames", 1)
        depth = 2 * len(file.getbands()) if frames == 1 else 4 * frames
        check_decodable(path, (file.height, file.width), depth)
        palette = _palette(file) if frames == 1 and not _is_grey_table(file) else None
        sizes = zip("XY", map(microns_from_dpi, file.info.get("dpi", ())), strict=False)
        steps = {axis: (size, "µm") for axis, size in sizes if size}
        is_lossy = file.format == "JPEG"
        orientation = _orientation(file)
    pixels = LazyPixels(partial(_decode, path))
    image = RawImage(
        pixels,
        ("T" * (frames > 1) + f"YX{COLOUR}")[: len(pixels.shape)],
        *calibration(steps),
        palette=palette,
        is_tagged=True,
        has_alpha=True,
        is_lossy=is_lossy,
    )
    return [upright(image, orientation)]


def _open(path: Path) -> ImageFile.ImageFile:
    """Go by content, not by name. ``Image.open`` would refuse a large scan as a bomb."""
    with path.open("rb") as file:
        start = file.read(32)
    for signature, reader in _READERS.items():
        if re.match(signature, start, re.DOTALL):
            return reader(path)
    raise BadInput(
        f"{path} cannot be read: it is named {path.suffix}, but is damaged or holds another "
        "format. If another program opens it, save it from there as TIFF or PNG."
    )


def _orientation(file: ImageFile.ImageFile) -> object:
    with suppress(SyntaxError, ValueError, struct.error):  # viewers pass over damaged tags too
        # The PNG reader's own method would decode all pixels, to look for tags after them.
        return Image.Image.getexif(file).get(ExifTags.Base.Orientation)
    return None


def _palette(file: ImageFile.ImageFile) -> NDArray[Any] | None:
    return np.reshape(file.getpalette() or [], (-1, 3)) if file.mode == "P" else None


def _is_grey_table(file: ImageFile.ImageFile) -> bool:
    """Whether a palette only stores grey: GIF and BMP have no other way, and renumber freely."""
    palette = _palette(file) if file.format in ("GIF", "BMP") else None
    return palette is not None and bool((palette == palette[:, :1]).all())


def _decode(path: Path) -> NDArray[Any]:
    with _open(path) as file:
        if getattr(file, "n_frames", 1) > 1:
            mode = file.mode if file.format == "PNG" and file.mode in ("L", "I;16") else "RGBA"
            mode = "RGB" if mode == "RGBA" and not file.has_transparency_data else mode
            return np.stack([np.asarray(f.convert(mode)) for f in ImageSequence.Iterator(file)])
        if file.format == "PNG" and file.mode in ("RGB", "RGBA"):
            pixels = imagecodecs.png_decode(path.read_bytes())  # Pillow cuts 16 bits to 8
        elif _is_grey_table(file):
            pixels = np.asarray(file.convert("L"))
        else:
            pixels = np.asarray(file.convert("RGB") if file.mode == "CMYK" else file)
    return pixels[..., [0, 0, 0, 1]] if pixels.shape[2:] == (2,) else pixels  # grey with alpha
