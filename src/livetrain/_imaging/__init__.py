"""Images and labels: files, pairing, checks, normalisation, tiles and the sample. No torch."""

from livetrain._imaging.examples import Example, as_image, classes_of, from_rgb, with_channels
from livetrain._imaging.normalising import Normaliser
from livetrain._imaging.pairing import Pairs, find_images, pair
from livetrain._imaging.reading import read_example, read_image, software_of, write_tiff
from livetrain._imaging.sample import load_sample
from livetrain._imaging.tiles import tiles

__all__ = [
    "Example",
    "Normaliser",
    "Pairs",
    "as_image",
    "classes_of",
    "find_images",
    "from_rgb",
    "load_sample",
    "pair",
    "read_example",
    "read_image",
    "software_of",
    "tiles",
    "with_channels",
    "write_tiff",
]
