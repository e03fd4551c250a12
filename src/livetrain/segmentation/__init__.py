"""The built-in recipe: a small U-Net that learns classes or objects, from strokes or masks.

The dock and the command line both train through it.
"""

from livetrain._imaging.examples import Example
from livetrain.segmentation._predicting import predict
from livetrain.segmentation._recipe import make_task
from livetrain.segmentation._saved import load_model

__all__ = ["Example", "load_model", "make_task", "predict"]
