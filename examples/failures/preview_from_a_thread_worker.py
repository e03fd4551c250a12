"""Failure 1: a preview that reloads pretrained weights, as Cellpose 1 and 2 do in eval().

With napari's thread_worker the preview runs on the live model, so each one throws the
training away, and pause() does not even wait for the thread. livetrain's previews run on a
snapshot: the same careless predict leaves the loss curve untouched.
"""

import copy
import threading

import torch
from torch import nn

import livetrain as lt

EPOCHS = 5


def fine_tuning():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1))
    pretrained = copy.deepcopy(model.state_dict())
    x = torch.randn(64, 8)
    data = [(x, x[:, :1] * x[:, 1:2])] * 40
    task = lt.Task.supervised(model, torch.optim.Adam(model.parameters(), 0.01), data, nn.MSELoss())

    def careless_predict(network, x):
        network.load_state_dict(pretrained)  # <- predict
        return network(x)

    return task, careless_predict, x


def with_thread_worker():
    """Return each epoch's last loss. ``napari.qt.thread_worker`` is built on this worker."""
    from qtpy.QtCore import QCoreApplication, QEventLoop, QThreadPool
    from superqt.utils import thread_worker

    task, careless_predict, x = fine_tuning()
    losses, previewed = [], threading.Semaphore(0)

    @thread_worker
    def train():
        for _ in range(EPOCHS):
            yield [task.step(batch).item() for batch in task.data][-1]
            previewed.acquire()  # the best case: a pause that really waits, and so no crash

    def preview(loss):
        losses.append(loss)
        careless_predict(task.model, x)
        previewed.release()

    app = QCoreApplication.instance() or QCoreApplication([])
    loop, worker = QEventLoop(app), train()
    worker.yielded.connect(preview)
    worker.finished.connect(loop.quit)
    worker.start()
    loop.exec()
    QThreadPool.globalInstance().waitForDone()  # its thread still uses the worker after `finished`
    return losses


def with_livetrain(careless):
    """Return each epoch's last loss, and the findings."""
    task, careless_predict, x = fine_tuning()
    predict = careless_predict if careless else lambda replica, x: replica(x)
    with lt.TrainingWorker(task, EPOCHS) as worker:
        worker.events.epoch_finished.connect(lambda: worker.preview(x, predict=predict).result())
        worker.start()
        worker.wait()
    return list(worker.history["loss"].values[39::40]), worker.findings


def faulty():
    return with_livetrain(careless=True)[1]


def mended():
    return with_livetrain(careless=False)[1]


if __name__ == "__main__":
    print("thread_worker:", *(f"{loss:.4f}" for loss in with_thread_worker()))
    print("livetrain:    ", *(f"{loss:.4f}" for loss in with_livetrain(careless=True)[0]))
    print("Mended:", mended() or "no findings")
