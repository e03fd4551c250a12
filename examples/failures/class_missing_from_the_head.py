"""Failure 3: fine-tuning on masks of which one has a class that the model's head lacks."""

from contextlib import suppress

import torch
from torch import nn
from torch.utils.data import DataLoader

import livetrain as lt


def train(classes):
    torch.manual_seed(0)
    masks = torch.randint(3, (12, 16, 16))
    masks[9, :2] = 3
    samples = [(torch.randn(1, 16, 16), mask, f"mask_{n:02}.tif") for n, mask in enumerate(masks)]
    model = nn.Conv2d(1, classes, 3, padding=1)
    optimizer = torch.optim.Adam(model.parameters())

    def step(batch):
        images, masks, _files = batch  # a batch that carries file names gets them in the report
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), masks)  # <- loss
        loss.backward()
        optimizer.step()
        return loss

    task = lt.Task(model, optimizer, DataLoader(samples, batch_size=4), step)
    with suppress(lt.TrainingFailed), lt.TrainingWorker(task, epochs=3) as worker:
        worker.start()
        worker.wait()
    return worker.findings


def faulty():
    return train(classes=3)


def mended():
    return train(classes=4)


if __name__ == "__main__":
    faulty()  # the report goes to logging, and so to the terminal
    print("Mended:", mended() or "no findings")
