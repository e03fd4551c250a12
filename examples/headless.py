"""Train, pause, preview and resume, with no window. This is the README's example."""

import torch

import livetrain as lt

model = torch.nn.Linear(4, 1)
data = [(x, x.sum(1, keepdim=True)) for x in torch.randn(50, 16, 4)]
task = lt.Task.supervised(model, torch.optim.SGD(model.parameters()), data, torch.nn.MSELoss())
with lt.TrainingWorker(task, epochs=50) as worker:
    worker.start()
    print(worker.pause())  # returns once the thread is parked at the end of an epoch
    worker.resume()
    print(worker.preview(torch.ones(1, 4)).result())  # runs on a snapshot, with no pause
    print(worker.wait(), worker.history["loss"].values[-1])
