"""The dock's model, with no Qt and no napari. Importing it loads no torch."""

from livetrain._project.editing.brush import ERASER
from livetrain._project.editing.corrections import TOOLS, tools_for
from livetrain._project.editing.editor import Editor
from livetrain._project.exploring.explorer import MARK, REGION, Explorer
from livetrain._project.exploring.marking import KIND_COLOURS
from livetrain._project.exploring.plotting import Plot
from livetrain._project.images.folder import FolderImages, Shown
from livetrain._project.images.image import ProjectImage
from livetrain._project.images.viewer import ViewerImages
from livetrain._project.layers import ImageLayer, LabelsLayer, Layer, Source
from livetrain._project.messages import Question
from livetrain._project.project import Project
from livetrain._project.results.jobs import Job
from livetrain._project.results.preview_controller import PreviewController, PreviewPlan
from livetrain._project.results.previews import ImagePreview, PreviewResult, View
from livetrain._project.results.tables import Table
from livetrain._project.settings import ReadOptions, Settings
from livetrain._project.status import (
    accuracy_in_brief,
    accuracy_of,
    count_of,
    next_step_of,
    notes_of,
    on_exploring,
    problems_of,
    question_of,
)
from livetrain._project.storage.catalog import projects_folder, recent_folders
from livetrain._project.training.launcher import DockRun
from livetrain._project.training.run_previews import RunPreviews
from livetrain._project.workbench import Step, Workbench
