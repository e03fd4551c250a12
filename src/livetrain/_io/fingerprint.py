"""Knowing an image again by its pixels, whatever its name and its file's format."""

import hashlib

import numpy as np

from livetrain._io.stack import Stack


def digest_of(image: Stack) -> str:
    """Return a hash of where the pixels rise and fall, or "" if the image is blank. Blocks.

    So it stays the same if the values are scaled or calibrated, as in saving 8 bits as 16. It
    covers all of an image up to 2048 x 2048 pixels, and windows all over a larger one.
    """
    pixels = image.sample()
    before, after = pixels[:, :-1], pixels[:, 1:]
    steps = np.packbits(after > before), np.packbits(after < before)
    is_blank = not any(map(np.any, steps))
    return "" if is_blank else hashlib.sha256(b"".join(map(bytes, steps))).hexdigest()[:16]
