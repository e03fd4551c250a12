"""PNG and JPEG."""

from functools import partial
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, ImageFile, JpegImagePlugin, PngImagePlugin

from livetrain._imaging.axes import COLOUR
from livetrain._imaging.formats.raw import RawImage, calibration
from livetrain._imaging.stack import LazyPixels, check_decodable

SUFFIXES = (".png", ".jpg", ".jpeg")


def read(path: Path) -> list[RawImage]:
    with _open(path) as file:
        check_decodable(path, (file.height, file.width), 2 * len(file.getbands()))
        if getattr(file, "n_frames", 1) > 1:
            raise ValueError("it is an animation; save it as a TIFF stack")
        palette = np.reshape(file.getpalette() or [], (-1, 3)) if file.mode == "P" else None
        dpi = file.info.get("dpi", ())
        steps = {axis: (1 / dots, "in") for axis, dots in zip("XY", dpi, strict=False) if dots}
        is_lossy = file.format == "JPEG"
        is_turned = is_lossy and file.getexif().get(ExifTags.Base.Orientation, 1) != 1
    pixels = LazyPixels(partial(_decode, path))
    return [
        RawImage(
            pixels,
            f"YX{COLOUR}"[: len(pixels.shape)],
            *calibration(steps),
            palette=palette,
            notes=("is read as stored, though some viewers would rotate it.",) * is_turned,
            is_tagged=True,
            has_alpha=True,
            is_lossy=is_lossy,
        )
    ]


def _open(path: Path) -> ImageFile.ImageFile:
    """Go by content, not by name. ``Image.open`` would refuse a large scan as a bomb."""
    with path.open("rb") as file:
        is_jpeg = file.read(2) == b"\xff\xd8"
    return JpegImagePlugin.JpegImageFile(path) if is_jpeg else PngImagePlugin.PngImageFile(path)


def _decode(path: Path) -> NDArray[Any]:
    with _open(path) as file:
        if file.format == "PNG" and file.mode in ("RGB", "RGBA"):
            pixels = imagecodecs.png_decode(path.read_bytes())  # Pillow cuts 16 bits to 8
        else:
            pixels = np.asarray(file.convert("RGB") if file.mode == "CMYK" else file)
    return pixels[..., [0, 0, 0, 1]] if pixels.shape[2:] == (2,) else pixels  # grey with alpha
