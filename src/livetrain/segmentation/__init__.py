"""The built-in recipes: a small U-Net that learns classes or objects, from strokes or masks."""

from livetrain._datasets.examples import Example
from livetrain.segmentation._api import load_model, make_task, predict
from livetrain.segmentation._recipes.classes import Classes
from livetrain.segmentation._recipes.objects import Objects

__all__ = ["Classes", "Example", "Objects", "load_model", "make_task", "predict"]
