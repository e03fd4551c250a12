"""The dock's state and behaviour, with no Qt and no napari. Importing it loads no torch."""

from livetrain._workbench.layers import ImageLayer, LabelsLayer, Layer, Source
from livetrain._workbench.preview_controller import PreviewController, PreviewPlan
from livetrain._workbench.previews import ImagePreview, PreviewResult, View
from livetrain._workbench.settings import Settings
from livetrain._workbench.starting import DockRun, runs_folder
from livetrain._workbench.workbench import Workbench
