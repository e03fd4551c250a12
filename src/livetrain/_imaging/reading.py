"""Image and label files. What cannot be read for certain is refused, never guessed."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image

from livetrain._control import BadInput, files
from livetrain._imaging.examples import Example, as_image, from_rgb

TIFF_SUFFIXES = (".tif", ".tiff")
SUFFIXES = (*TIFF_SUFFIXES, ".png", ".jpg", ".jpeg")


def read_image(path: Path) -> NDArray[Any]:
    """Return a 2D image as (channels, Y, X)."""
    with _reading(path):
        return as_image(_read(path, palette_indices=False), str(path))


def read_example(image: Path, labels: Path) -> Example:
    """Read an image and its labels. Of a palette file, the labels are the indices."""
    with _reading(labels):
        planes = _read(labels, palette_indices=True)
    if len(planes) != 1:
        raise BadInput(
            f"{labels} has {len(planes)} channels or colours, but labels are one number for each "
            "pixel. Save it as a grey or palette image."
        )
    return Example.of(read_image(image), planes[0], str(image))


def write_tiff(path: Path, pixels: NDArray[Any], software: str = "livetrain") -> None:
    """Write (Y, X) or (channels, Y, X), whole or not at all."""
    with files.replacing(path) as partial:
        tifffile.imwrite(
            partial,
            pixels,
            photometric="minisblack",
            compression="zlib",
            software=software,
            metadata={"axes": "CYX"[-pixels.ndim :]},
        )


def software_of(path: Path) -> str:
    """Return which program a TIFF says it was written by, or nothing."""
    with suppress(BadInput), _reading(path), tifffile.TiffFile(path) as file:
        return file.pages.first.software
    return ""


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except BadInput:
        raise
    except Exception as error:  # each decoder has errors of its own
        raise BadInput(
            f"{path} cannot be read ({type(error).__name__}: {error}). If it is damaged or was "
            "copied only in part, replace it or leave it out."
        ) from error


def _read(path: Path, *, palette_indices: bool) -> NDArray[Any]:
    if path.suffix.lower() in TIFF_SUFFIXES:
        return _read_tiff(path)
    with Image.open(path) as file:
        if file.format == "PNG" and file.mode in ("RGB", "RGBA"):
            pixels = imagecodecs.png_decode(path.read_bytes())  # Pillow cuts 16 bits to 8
        elif file.mode == "CMYK" or (file.mode == "P" and not palette_indices):
            pixels = np.asarray(file.convert("RGBA"))
        else:
            pixels = np.asarray(file)
    if pixels.ndim == 3 and pixels.shape[-1] > 2:
        return from_rgb(pixels)
    return np.atleast_3d(pixels)[np.newaxis, ..., 0]  # grey, less any alpha


def _read_tiff(path: Path) -> NDArray[Any]:
    with tifffile.TiffFile(path) as file:
        if len(file.series) != 1:
            raise BadInput(f"{path} holds {len(file.series)} images. Save each in its own file.")
        series = file.series[0]
        axes = series.axes
        if axes not in ("YX", "CYX", "YXC", "SYX", "YXS"):
            raise BadInput(
                f"{path} has the axes {axes} {series.shape}, and only 2D images with any channels "
                "are read. Save each slice in its own file, or mark the channels as such."
            )
        pixels = series.asarray()
        is_colour = series.keyframe.photometric == tifffile.PHOTOMETRIC.RGB
    if axes == "YX":
        return pixels[np.newaxis]
    channels_last = np.moveaxis(pixels, 0, -1) if axes.endswith("YX") else pixels
    # A fourth plane is alpha only where it says nothing: arrays of four channels are saved so too.
    if is_colour and not np.ptp(channels_last[..., 3:4], axis=(0, 1)).any():
        return from_rgb(channels_last)
    return np.moveaxis(channels_last, -1, 0)
