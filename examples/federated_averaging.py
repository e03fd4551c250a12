"""Eight clients train at once, each on its own copy, and are averaged after every epoch."""

import copy
import threading
from contextlib import ExitStack

import torch
from torch import nn

import livetrain as lt

CLIENTS, ROUNDS = 8, 25
truth, server = torch.randn(8, 1), nn.Linear(8, 1)
arrived = threading.Semaphore(0)


def client(feature):
    """Each client sees one feature only, so none could learn the truth alone."""
    model = copy.deepcopy(server)  # sharing one model would raise ModelInUse
    data = [(x, x @ truth) for x in torch.randn(20, 16, 8) * torch.eye(8)[feature]]

    def on_epoch(result):
        worker.request_pause()  # parks at exactly this epoch
        arrived.release()

    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    task = lt.Task.supervised(model, optimizer, data, nn.MSELoss(), on_epoch=on_epoch)
    worker = lt.TrainingWorker(task, ROUNDS)
    return worker


with ExitStack() as stack:
    workers = [stack.enter_context(client(feature)) for feature in range(CLIENTS)]
    for worker in workers:
        worker.start()
    for _ in range(ROUNDS):
        for _ in workers:
            arrived.acquire()
        for worker in workers:
            worker.pause()
        states = [worker.snapshot().state_dict() for worker in workers]
        server.load_state_dict({k: sum(s[k] for s in states) / CLIENTS for k in states[0]})
        for worker in workers:
            with worker.paused(edit=True):
                worker.task.model.load_state_dict(server.state_dict())
            worker.resume()
    warnings = [f for worker in workers for f in worker.findings if f.severity != "info"]

print("relative error", ((server.weight.T - truth).norm() / truth.norm()).item())
print("warnings", len(warnings))
