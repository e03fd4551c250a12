"""MRC and CCP4 maps, from electron microscopy. Rows are in their stored order."""

import math
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrain._control import Message, Remedy, Setting
from livetrain._io.formats.arranging import as_series
from livetrain._io.formats.raw import RawImage, calibration
from livetrain._io.lazy import OnDemand, cached, mapped
from livetrain._io.stack import Pixels, check_decodable

SUFFIXES = (".mrc", ".map", ".rec", ".mrcs", ".st", ".ali", ".mrc.gz", ".map.gz")

_STACK_SUFFIXES = (".mrcs", ".st", ".ali")  # particles and tilt series
_IMOD_STAMP = 1146047817
# Bio-Formats shows the stored planes whatever their axes are, with the first row at the bottom.
_FROM_BIO_FORMATS = {"YX": 4, "XY": 6}
_AS_FRAMES = Message(
    "is a stack of 2D images, and is read as frames.",
    Remedy("If it is a volume, {}.", Setting.AXES, "ZYX"),
)


def read(path: Path) -> list[RawImage]:
    import mrcfile.utils

    with _open(path, header_only=True) as file:
        header = file.header
    shape, dtype = mrcfile.utils.data_shape_from_header(header), _dtype(header)
    shape = tuple(map(int, shape))
    if min(shape) < 1:
        raise ValueError("its header is not that of an MRC file")
    pixels: Pixels
    if path.suffix.lower() == ".gz":
        check_decodable(path, shape, dtype.itemsize)
        decode = partial(_decode, path, dtype)
        pixels = OnDemand(shape, dtype.newbyteorder("="), lambda box: cached(decode, decode)[box])
    else:
        pixels = mapped(path, header.nbytes + int(header.nsymbt), shape, dtype)
    order = [int(header.maps), int(header.mapr), int(header.mapc)]
    axes = "".join("XYZ"[number - 1] for number in order) if sorted(order) == [1, 2, 3] else "ZYX"
    # Older programs mark volumes as stacks, but they still count the sections in mz.
    is_stack = path.suffix.lower() in _STACK_SUFFIXES or (header.ispg == 0 and header.mz <= 1)
    if is_stack := is_stack and len(shape) == 3 and shape[0] > 1:
        axes = "TYX"
    axes = "YX" if len(shape) == 2 else "T" * (len(shape) - 3) + axes
    notes = (_AS_FRAMES,) * bool(is_stack)
    steps, turn = calibration(_steps(header)), _FROM_BIO_FORMATS.get(axes[-2:], 0)
    return as_series(RawImage(pixels, axes, *steps, notes=notes, is_tagged=True, orientation=turn))


def _open(path: Path, *, header_only: bool = False) -> Any:
    import mrcfile

    # Many microscopes leave out the format's marks. What matters is checked here instead.
    warnings.filterwarnings("ignore", category=RuntimeWarning, module="mrcfile")
    return mrcfile.open(path, permissive=True, header_only=header_only)


def _decode(path: Path, dtype: np.dtype[Any]) -> NDArray[Any]:
    with _open(path) as file:
        if file.data is None:
            raise EOFError("the file ends before its pixels do")
        return file.data.view(dtype).astype(dtype.newbyteorder("="), copy=False)


def _dtype(header: Any) -> np.dtype[Any]:
    """Return the type. Bytes are signed by the standard, but IMOD's only if a flag says so."""
    import mrcfile.utils

    dtype = mrcfile.utils.data_dtype_from_header(header)
    stamp, flags = np.frombuffer(header.tobytes(), header.mode.dtype, count=2, offset=152)
    is_unsigned = not flags & 1 if stamp == _IMOD_STAMP else header.dmax > 127
    return np.dtype(np.uint8) if dtype == np.int8 and is_unsigned else dtype


def _steps(header: Any) -> dict[str, tuple[float, str]]:
    counts = {"Z": int(header.mz), "Y": int(header.my), "X": int(header.mx)}
    sizes = {a: float(header.cella[a.lower()]) / n for a, n in counts.items() if n > 0}
    # Programs that know no pixel size write 0 or exactly 1.
    is_unknown = all(size == 0 or math.isclose(size, 1) for size in sizes.values())
    return {} if is_unknown else {axis: (size, "Å") for axis, size in sizes.items()}
