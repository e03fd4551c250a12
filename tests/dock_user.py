"""What a user does in the dock, done to a workbench with no window."""

import time

import numpy as np
import tifffile
from cell_images import read_table
from helpers import PATIENCE, blobs, strokes_of

from livetrain._io.regions import whole
from livetrain._project import (
    ImageLayer,
    View,
    Workbench,
    next_step_of,
    notes_of,
    problems_of,
    question_of,
)


class User:
    """Works in one window. Each action returns once the dock has done it.

    ``everyone`` are the users whose windows are open, and so are polled as the dock's timer does.
    """

    def __init__(self, everyone=None):
        self.bench = Workbench()
        self.settings, self.layers = self.bench.settings, self.bench.layers
        self._everyone = [] if everyone is None else everyone
        self._everyone.append(self)

    project = property(lambda self: self.bench.project)
    images = property(lambda self: self.project.images)
    editor = property(lambda self: self.images.editor)
    strokes = property(lambda self: self.images.strokes.data)
    training = property(lambda self: self.project.training)
    run = property(lambda self: self.training.run)
    status = property(lambda self: f"{next_step_of(self.bench)} {notes_of(self.bench)}".strip())
    problems = property(lambda self: " ".join(problems_of(self.bench)))
    question = property(lambda self: question_of(self.bench))

    @property
    def states(self):
        return [image.state(self.settings.read_options) for image in self.images.images]

    @property
    def learnt(self):
        """The labels that the run has been given, piece by piece."""
        return [each.read_labels() for each in self.run.feed.examples]

    def until(self, condition):
        began = time.monotonic()
        while any(each.bench.poll() for each in self._everyone) or not condition():
            waited = time.monotonic() - began
            assert waited < PATIENCE, (self.status, self.problems)
            time.sleep(min(0.002 + waited / 10, 0.02))

    def do(self, command, *arguments):
        self.bench.do(command, *arguments)
        self.until(self._is_idle)

    def _is_idle(self):
        project, scheduler = self.project, self.bench.scheduler
        is_busy = self.bench.is_starting or project.job or project.corrections.is_busy
        is_settled = all(editor.is_settled for editor in self.images.editors)
        return not is_busy and "look up" not in scheduler and self.images.is_ready and is_settled

    def close(self):
        """Close the window, and wait until all is saved."""
        if self in self._everyone:
            self._everyone.remove(self)
            self.bench.close()
            self.bench.scheduler.drain(PATIENCE)
            if self.run and self.run.worker:
                self.run.worker.close()

    def open(self, folder):
        self.do(self.bench.open_project, folder)
        return self

    def go_to(self, name, series=0):
        self.do(self.images.go_to, self.images.find(name, series))

    def scan(self):
        """Let the dock look at the folder now."""
        self.images._scan()
        self.until(lambda: "scan" not in self.bench.scheduler and self._is_idle())

    def add(self, *layers):
        self.do(self.bench.set_layers, [*self.layers, *layers])
        return layers[0]

    def remove(self, *layers):
        self.do(self.bench.set_layers, [each for each in self.layers if each not in layers])

    def add_painted(self, seed=0, name="A"):
        """Open an image as a layer, press New and paint. Return both layers."""
        pixels, truth = blobs(seed)
        self.do(self.images.pick_image, self.add(image := ImageLayer(name, pixels)))
        self.do(self.images.add_labels)
        self.paint(strokes_of(truth))
        return image, self.images.strokes

    def paint(self, values, where=..., layer=None):
        """Make one stroke."""
        layer = layer or self.images.strokes
        layer.data[where] = values
        layer.note_edit()
        self.do(layer.edit_ended.emit)

    def use(self, tool, *points):
        self.do(
            self.project.corrections.use, self.editor, tool, points, self.bench.brush.last_class
        )

    def press(self, button):
        """Accept, Undo, Redo or Discard."""
        self.do(getattr(self.project.corrections, button), self.editor)

    def answer(self, text):
        self.do(self.question.answers[text])

    def train(self, command="press_main"):
        last = self.run
        self.do(getattr(self.training, command))
        assert self.run is not last, self.problems
        return self.run.worker

    def stop(self):
        self.until(lambda: self.run.handle.status.epoch)
        self.do(self.bench.stop)
        self.until(lambda: not self.run.is_live)
        self.bench.scheduler.drain(PATIENCE, "start", "feed")
        return self.run.handle.folder

    def preview(self):
        """Return the preview once it has all strokes, as the viewer asks for it."""

        def is_shown():
            if preview := self.project.previews.present:
                preview.poll(View(*[whole(preview.source.shape)] * 3))
                return preview.latest and preview._predictions[-1].drawn is preview.drawn
            return False

        self.until(is_shown)
        return self.project.previews.present.latest.labels

    def predict_all(self):
        self.until(lambda: self.project.predictor.is_up_to_date)

    def export(self, out):
        """Return the rows of the table of images."""
        self.do(self.project.export_results, out)
        assert (self.project.last_export / "images.csv").exists(), self.problems
        return read_table(self.project.last_export / "images.csv")

    def copy_in_run(self, number=0):
        """Return the labels that the run folder has of an image."""
        path = self.run.handle.folder / "labels" / f"pair{number}_at_0_0.tif"
        return tifffile.imread(path) if path.exists() else None


def count(labels):
    return len(np.setdiff1d(labels, 0))
