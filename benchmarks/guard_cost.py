"""What the guard costs, as ratios to a bare loop in the same run.

    .venv/bin/python benchmarks/guard_cost.py [--pairs N]

Every variant runs on a thread of its own, with one torch thread. A worker's time includes
the snapshot and the checkpoint at the end of its short epoch.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import torch
from paired import ratio
from torch import nn

import livetrain as lt
from livetrain.segmentation._network import UNet


def unet():
    model = UNet(1, 3).to(memory_format=torch.channels_last)
    return model, [(torch.randn(8, 1, 64, 64), torch.randint(3, (8, 64, 64)))] * 16


def mlp():
    hidden = (layer for _ in range(3) for layer in (nn.Linear(256, 256), nn.ReLU()))
    model = nn.Sequential(*hidden, nn.Linear(256, 10))
    return model, [(torch.randn(64, 256), torch.randint(10, (64,)))] * 64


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
            worker.pause()
            return time.perf_counter() - began

    return epoch


bare_loop = in_a_loop(lambda task: nullcontext())
# Each with its share of the pairs: a large ratio needs few.
VARIANTS = {
    'worker, guard="on"': (in_a_worker("on"), 1),
    "lt.watch": (in_a_loop(lambda task: lt.watch(task.model)), 0.5),
    "detect_anomaly": (in_a_loop(lambda task: torch.autograd.set_detect_anomaly(True)), 0.1),
    'worker, guard="trace"': (in_a_worker("trace"), 0.1),
}


def measure(make, pairs):
    model, data = make()
    # A tiny rate keeps the loss, and so the arithmetic, the same from pair to pair.
    optimizer = torch.optim.Adam(model.parameters(), 1e-7)
    task = lt.Task.supervised(model, optimizer, data, nn.CrossEntropyLoss())
    step = sorted(bare_loop(task) for _ in range(5))[2] / len(data)
    print(f"{make.__name__}: a bare step takes {step * 1000:.1f} ms")
    for name, (variant, share) in VARIANTS.items():
        result = ratio(partial(variant, task), partial(bare_loop, task), max(3, int(pairs * share)))
        print(f"  {name:24}{result}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=100)
    torch.set_num_threads(1)
    for make in (unet, mlp):
        measure(make, parser.parse_args().pairs)
