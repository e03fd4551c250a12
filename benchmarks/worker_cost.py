"""What a worker costs besides its guard: snapshots, pause(), timed copies and many curves."""

import ctypes
import sys
import time
from contextlib import ExitStack
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import torch
from paired import compare
from torch import nn

import livetrain as lt


def make_task(layers, width, **keywords):
    model = nn.Sequential(*(nn.Linear(width, width) for _ in range(layers)))
    data = [(torch.randn(2, width), torch.randn(2, width))]
    optimizer = torch.optim.Adam(model.parameters(), 1e-7, fused=True)
    return lt.Task.supervised(model, optimizer, data, nn.MSELoss(), **keywords)


def timed(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def time_of_a_snapshot(worker):
    for weight in worker.task.model.parameters():  # or the last snapshot's would be shared
        weight.data.view(-1)[0] += 1
    return timed(worker._state.snapshots.publish)


def snapshot():
    for layers, width in [(30, 1000), (2, 3873)]:
        worker = lt.TrainingWorker(make_task(layers, width))
        source, target = np.ones((2, layers * (width + 1) * width), np.float32)
        memcpy = partial(ctypes.memmove, target.ctypes.data, source.ctypes.data, source.nbytes)
        ratio = compare(partial(time_of_a_snapshot, worker), partial(timed, memcpy), 41)
        print(f"a snapshot of 30M weights in {layers:2} layers / memcpy {ratio}")


def pause():
    """The boundary is the end of `on_epoch`, so the snapshot and the checkpoint count too."""
    reached, delays = [0.0], []
    task = make_task(4, 256, on_epoch=lambda result: reached.append(time.perf_counter()))
    with lt.TrainingWorker(task) as worker:
        worker.start()
        for _ in range(1000):
            before = len(reached)
            worker.pause()
            if len(reached) > before:
                delays.append(time.perf_counter() - reached[-1])
            worker.resume()
    median, p99 = np.percentile(delays, (50, 99)) * 1e3
    print(f"pause() returns {median:.2f} ms after the epoch's last callback; at p99 {p99:.2f} ms")


def timed_copies():
    """One endless epoch, with copies as often as they are allowed, against none."""

    def timer(stack, **keywords):
        task = make_task(4, 1000, steps_per_epoch=10**9)
        folder = stack.enter_context(TemporaryDirectory())
        worker = stack.enter_context(lt.TrainingWorker(task, run_dir=folder, **keywords))
        worker.request_pause()
        worker.start()

        def seconds_per_step():
            began, first = time.perf_counter(), worker.pause().step
            worker.resume()
            time.sleep(3)
            seconds, steps = time.perf_counter() - began, worker.status.step - first
            worker.pause(at="step")
            return seconds / steps

        return seconds_per_step

    with ExitStack() as stack:
        often = timer(stack, snapshot_every=0.1, checkpoint_every=2)
        never = timer(stack, snapshot_every=None, checkpoint_every=None)
        print(f"a step with timed copies / with none {compare(often, never, 15)}")


def metric_names():
    def train(count):
        task, values = make_task(1, 4), dict.fromkeys(map(str, range(count)), 1.0)
        step, task.data = task.step, task.data * 10
        task.step = lambda batch: {"loss": step(batch), **values}
        with TemporaryDirectory() as folder, lt.TrainingWorker(task, 10, run_dir=folder) as worker:
            worker.start()
            worker.wait()

    many, few = (partial(timed, partial(train, count)) for count in (5000, 500))
    print(f"a run with 5,000 metric names / with 500 {compare(many, few, 7)}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    for measure in (snapshot, pause, timed_copies, metric_names):
        if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
            measure()
