"""Failure 2: a NaN loss whose gradients are finite, which anomaly mode does not see."""

from contextlib import suppress

import torch
from torch import nn

import livetrain as lt


def train(loss_fn):
    torch.manual_seed(0)
    model = nn.Linear(4, 1)
    data = [(torch.randn(16, 4), torch.rand(16, 1)) for _ in range(5)]
    task = lt.Task.supervised(model, torch.optim.SGD(model.parameters(), 0.01), data, loss_fn)
    with suppress(lt.TrainingFailed), lt.TrainingWorker(task, epochs=3) as worker:
        worker.start()
        worker.wait()
    return worker.findings


def faulty():
    def poisson_loss(rate, count):
        log_rate = rate.log()  # <- made
        return (rate - count * log_rate).mean()

    return train(poisson_loss)


def mended():
    def poisson_loss(rate, count):
        log_rate = rate.clamp_min(1e-8).log()
        return (rate - count * log_rate).mean()

    return train(poisson_loss)


if __name__ == "__main__":
    faulty()  # the report goes to logging, and so to the terminal
    print("Mended:", mended() or "no findings")
