"""NIfTI-1 and NIfTI-2. The axes are reversed, so that X is last, as ITK and Fiji show them."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray

from livetrain._io.axes import COLOUR, UNKNOWN
from livetrain._io.formats.arranging import as_series
from livetrain._io.formats.raw import RawImage, calibration
from livetrain._io.lazy import OnDemand, cached
from livetrain._io.regions import Box
from livetrain._io.stack import check_decodable

SUFFIXES = (".nii", ".nii.gz")
_FINE = 0.05  # with coarser steps, a stored value may be near a whole number by chance


def read(path: Path) -> list[RawImage]:
    import nibabel  # slow to import

    image: Any = nibabel.load(path, mmap=False)
    stored = image.dataobj  # which opens the file for each read
    axes = "XYZTC".ljust(stored.ndim, UNKNOWN)[: stored.ndim][::-1]
    shape, colours = tuple(map(int, stored.shape[::-1])), len(stored.dtype.names or ())
    is_scaled, step = (stored.slope, stored.inter) != (1, 0), abs(stored.slope)
    dtype = np.dtype(np.uint8) if colours else stored.dtype.newbyteorder("=")
    dtype = np.promote_types(dtype, np.float32) if is_scaled and not colours else dtype
    if is_compressed := path.suffix.lower() == ".gz":
        check_decodable(path, shape, dtype.itemsize * (colours or 1))
    elif stored.offset + np.prod(shape, dtype=float) * stored.dtype.itemsize > path.stat().st_size:
        raise EOFError("the file ends before its pixels do")

    def decode(box: Box) -> NDArray[Any]:
        values = np.asarray(stored[box[::-1]]).T
        # Whole numbers that were saved as floats under an integer header come back a little off.
        if is_scaled and step < _FINE and (abs(values - values.round()) <= 0.51 * step).all():
            values = values.round()
        return structured_to_unstructured(values) if colours else values.astype(dtype, copy=False)

    def crop(box: Box) -> NDArray[Any]:
        if is_compressed:  # gzip can only be read from its start
            return cached(decode, partial(decode, (slice(None),) * len(shape)))[box]
        values = decode(box[: len(shape)])
        return values[..., box[-1]] if colours else values

    return as_series(
        RawImage(
            OnDemand(shape + (colours,) * bool(colours), dtype, crop),
            axes + COLOUR * bool(colours),
            *calibration(_steps(image.header)),
            is_tagged=True,
            has_alpha=True,
            may_be_channels=True,
            directions=_directions(image),
            centre=tuple(image.affine[:3] @ [*(np.array([*stored.shape, 1, 1][:3]) - 1) / 2, 1]),
        )
    )


def _steps(header: Any) -> dict[str, tuple[float, str | None]]:
    space, time = (None if unit == "unknown" else unit for unit in header.get_xyzt_units())
    sizes = dict(zip("XYZT", map(float, header.get_zooms()), strict=False))
    if not time:
        sizes.pop("T", None)
    if not space and all(sizes.get(axis, 1) == 1 for axis in "XYZ"):
        sizes = {axis: size for axis, size in sizes.items() if axis == "T"}
    return {axis: (size, time if axis == "T" else space) for axis, size in sizes.items()}


def _directions(image: Any) -> dict[str, str]:
    import nibabel

    if not (image.header["sform_code"] or image.header["qform_code"]):
        return {}
    codes = nibabel.aff2axcodes(image.affine)
    return dict(zip("XYZ", codes, strict=True)) if all(codes) else {}
