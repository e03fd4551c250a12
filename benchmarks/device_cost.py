"""What the guard, a snapshot and a preview cost on the accelerator, beside a bare loop."""

import argparse
import threading
import time
from functools import partial
from unittest.mock import patch

import torch
from paired import compare
from torch import nn

import livetrain as lt

WARM_UP = 40  # steps, in which the guard looks closely


class Timed:
    """Batches that time the steps after the warm-up, and wait for the device at both ends."""

    def __init__(self, batch, steps):
        self.batch, self.steps = batch, steps

    def __iter__(self):
        yield from [self.batch] * WARM_UP
        self.batch[0].sum().item()
        began = time.perf_counter()
        yield from [self.batch] * self.steps
        self.batch[0].sum().item()
        self.step_time = (time.perf_counter() - began) / self.steps


def make_task(device, width, size):
    widths = [(1, width), *[(width, width)] * 6]
    blocks = ((nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU()) for a, b in widths)
    model = nn.Sequential(*(x for block in blocks for x in block), nn.Conv2d(width, 3, 1)).to(
        device
    )
    batch = torch.randn(8, 1, size, size).to(device), torch.randint(3, (8, size, size)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 1e-7)
    return lt.Task.supervised(model, optimizer, Timed(batch, 30), nn.CrossEntropyLoss())


def bare(task):
    for batch in task.data:
        task.step(batch).item()
    return task.data.step_time


def in_a_worker(task, *, with_previews=False):
    def preview_until_done():
        while with_previews and not is_done.is_set():
            worker.preview(task.data.batch[0][:1]).result()

    is_done = threading.Event()
    with lt.TrainingWorker(task, 1) as worker:
        (previews := threading.Thread(target=preview_until_done)).start()
        try:
            worker.start()
            worker.wait()
        finally:
            is_done.set()
            previews.join()
    return task.data.step_time


def snapshot(task, worker):
    task.step(task.data.batch).item()
    began = time.perf_counter()
    worker._state.snapshots.publish()
    return time.perf_counter() - began


def measure(device, width, size, pairs):
    task = make_task(device, width, size)
    baseline = partial(bare, task)
    print(f"width {width}, {size} pixels: a bare step takes {baseline() * 1e3:.1f} ms")
    print(
        "  a guarded step / a bare one      ", compare(partial(in_a_worker, task), baseline, pairs)
    )
    busy = partial(in_a_worker, task, with_previews=True)
    print("  the same under constant previews ", compare(busy, baseline, pairs))
    with lt.TrainingWorker(task, guard="off") as worker:
        ratio = compare(partial(snapshot, task, worker), baseline, pairs)
    print("  a snapshot / a bare step         ", ratio, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="for a slow device")
    is_small = parser.parse_args().small
    for width, size in [(8, 8)] if is_small else [(16, 64), (128, 128)]:
        with patch("livetrain._integrity.data.monitor.Budget.is_open", False):  # as in a long run
            measure(torch.accelerator.current_accelerator(), width, size, 3 if is_small else 5)
