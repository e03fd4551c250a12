"""Failure 5: two models and two optimizers share a loss term, and one steps too early.

With fused optimizers, as here, torch raises nothing and trains on a wrong gradient.
"""

from contextlib import suppress

import torch
from torch import nn
from torch.nn.functional import mse_loss

import livetrain as lt


def train(detach, fused=True):
    torch.manual_seed(0)
    a, b = (nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4)) for _ in range(2))
    optimizer_a, optimizer_b = (torch.optim.Adam(net.parameters(), fused=fused) for net in (a, b))

    def step(x):
        out_a = a(x)  # <- saved
        out_b = b(x)
        loss_a = mse_loss(out_a, x) + mse_loss(out_a, out_b)
        loss_b = mse_loss(out_b, x) + mse_loss(out_b, out_a.detach() if detach else out_a)

        optimizer_a.zero_grad()
        loss_a.backward(retain_graph=True)
        optimizer_a.step()  # <- overwritten

        optimizer_b.zero_grad()
        loss_b.backward()  # <- backward
        optimizer_b.step()
        return {"loss a": loss_a, "loss b": loss_b}

    model = nn.ModuleDict({"a": a, "b": b})
    task = lt.Task(model, {"a": optimizer_a, "b": optimizer_b}, torch.randn(5, 16, 4), step)
    with suppress(lt.TrainingFailed), lt.TrainingWorker(task, epochs=3) as worker:
        worker.start()
        worker.wait()
    return worker.findings


def faulty():
    return train(detach=False)


def mended():
    return train(detach=True)


if __name__ == "__main__":
    faulty()  # the report goes to logging, and so to the terminal
    print("Mended:", mended() or "no findings")
