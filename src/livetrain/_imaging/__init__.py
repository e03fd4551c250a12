"""Images and labels as arrays: checks, normalisation, tiles and the sample. No torch."""

from livetrain._imaging.examples import Example, as_image, as_labels, classes_of
from livetrain._imaging.normalising import Normaliser
from livetrain._imaging.sample import load_sample
from livetrain._imaging.tiles import tiles

__all__ = ["Example", "Normaliser", "as_image", "as_labels", "classes_of", "load_sample", "tiles"]
