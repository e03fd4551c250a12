"""What a run folder costs: the time that training loses to one save, in percent of a second.

    .venv/bin/python benchmarks/saving_cost.py [--pairs N]

Each timed epoch starts as the previous epoch's save does, as in a real run, and lasts a
little longer than that save.
"""

import argparse
import tempfile
import time
from contextlib import ExitStack

import torch
from paired import compare
from torch import nn

import livetrain as lt


def make_task(width):
    model = nn.Sequential(*(nn.Linear(width, width) for _ in range(4)))
    optimizer = torch.optim.Adam(model.parameters(), 1e-7, fused=True)
    return lt.Task.supervised(model, optimizer, [(torch.randn(32, width),) * 2], nn.MSELoss())


def steps_in(seconds, task):
    steps, end = 0, time.perf_counter() + seconds
    while time.perf_counter() < end:
        task.step(task.data[0])
        steps += 1
    return steps


def timer(stack, task, run_dir):
    worker = stack.enter_context(lt.TrainingWorker(task, run_dir=run_dir))
    worker.request_pause()
    worker.start()

    def epoch():
        with worker.paused(edit=True):  # leaving it makes a checkpoint, and starts its save
            worker._runner.drain()
        began = time.perf_counter()
        worker.resume()
        worker.pause()
        elapsed = time.perf_counter() - began
        worker._runner.drain()  # so that this save does not slow the other worker
        return elapsed

    return epoch


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=80)
    torch.set_num_threads(1)
    for width, seconds in ((256, 0.1), (1600, 0.6)):
        with tempfile.TemporaryDirectory(dir=".") as folder, ExitStack() as stack:
            saved, unsaved = make_task(width), make_task(width)
            saved.data = unsaved.data = saved.data * steps_in(seconds, saved)
            timers = timer(stack, saved, folder), timer(stack, unsaved, None)
            result = compare(*timers, parser.parse_args().pairs, lambda a, b: 100 * (a - b))
        print(f"{4 * width**2 / 1e6:5.1f}M weights and Adam, in %{result}", flush=True)
