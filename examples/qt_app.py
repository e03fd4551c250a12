"""A plain Qt application, with no napari: one panel shows one worker after another."""

from contextlib import ExitStack
from functools import partial

import coupled_autoencoders
import gan
from qtpy.QtWidgets import QApplication, QPushButton, QVBoxLayout, QWidget

import livetrain as lt
from livetrain.qt import TrainingPanel

TASKS = {"Train a GAN": gan.make_task, "Train two autoencoders": coupled_autoencoders.make_task}


class Window(QWidget):
    def __init__(self, workers, epochs=100):
        super().__init__()
        self.workers, self.epochs = workers, epochs
        self.panel = TrainingPanel()
        layout = QVBoxLayout(self)
        for text, make_task in TASKS.items():
            button = QPushButton(text)
            button.released.connect(partial(self.train, make_task))
            layout.addWidget(button)
        layout.addWidget(self.panel)

    def train(self, make_task):
        if self.panel.worker:
            self.panel.worker.stop()  # returns at once; the panel does not own its worker
        worker = self.workers.enter_context(lt.TrainingWorker(make_task(), self.epochs))
        self.panel.set_worker(worker)
        worker.start()


if __name__ == "__main__":
    app = QApplication([])
    with ExitStack() as workers:
        window = Window(workers)
        window.show()
        app.exec()
