"""What the guard costs, as ratios to a bare loop in the same run.

    .venv/bin/python benchmarks/guard_cost.py [--rounds N]

Every variant runs on a thread of its own, with one torch thread. The variants take turns in
short rounds, and each ratio is the median over the rounds, so that drift cancels out.
"""

import argparse
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import torch
from torch import nn

import livetrain as lt
from livetrain.segmentation._network import UNet


def unet():
    model = UNet(1, 3).to(memory_format=torch.channels_last)
    return model, [(torch.randn(8, 1, 64, 64), torch.randint(3, (8, 64, 64)))] * 20


def mlp():
    hidden = (layer for _ in range(3) for layer in (nn.Linear(256, 256), nn.ReLU()))
    model = nn.Sequential(*hidden, nn.Linear(256, 10))
    return model, [(torch.randn(128, 256), torch.randint(10, (128,)))] * 100


def in_a_loop(context):
    def epoch(task):
        def loop():
            with context(task):
                began = time.perf_counter()
                for batch in task.data:
                    task.step(batch).item()
                return time.perf_counter() - began

        with ThreadPoolExecutor(1) as pool:
            return pool.submit(loop).result()

    return epoch


def in_a_worker(guard):
    def epoch(task):
        with lt.TrainingWorker(task, 1, guard=guard) as worker:
            worker.request_pause()
            worker.start()
            worker.pause()
            began = time.perf_counter()
            worker.resume()
            worker.pause()  # so the time includes the epoch's snapshot and checkpoint
            return time.perf_counter() - began

    return epoch


VARIANTS = {
    "bare loop": in_a_loop(lambda task: nullcontext()),
    'worker, guard="off"': in_a_worker("off"),
    'worker, guard="on"': in_a_worker("on"),
    "lt.watch": in_a_loop(lambda task: lt.watch(task.model)),
    "detect_anomaly": in_a_loop(lambda task: torch.autograd.set_detect_anomaly(True)),
    'worker, guard="trace"': in_a_worker("trace"),
}


def measure(make, rounds):
    model, data = make()
    # A tiny rate keeps the loss, and so the arithmetic, the same from round to round.
    optimizer = torch.optim.Adam(model.parameters(), 1e-7)
    task = lt.Task.supervised(model, optimizer, data, nn.CrossEntropyLoss())
    times = [{name: epoch(task) for name, epoch in VARIANTS.items()} for _ in range(rounds + 1)][1:]
    step = statistics.median(t["bare loop"] for t in times) / len(data)
    print(f"\n{make.__name__}: a bare step takes {step * 1000:.1f} ms")
    for name in VARIANTS:
        low, median, high = statistics.quantiles(t[name] / t["bare loop"] for t in times)
        print(f"  {name:24}{median:6.3f}   (quartiles {low:.3f} to {high:.3f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    torch.set_num_threads(1)
    for make in (unet, mlp):
        measure(make, parser.parse_args().rounds)
