"""What a worker costs besides its guard: a snapshot, the return of pause(), and memory."""

import ctypes
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import psutil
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


def snapshot():
    for layers, width in [(30, 1000), (2, 3873)]:
        worker = lt.TrainingWorker(make_task(layers, width))
        source, target = np.ones((2, layers * (width + 1) * width), np.float32)
        memcpy = partial(ctypes.memmove, target.ctypes.data, source.ctypes.data, source.nbytes)
        ratio = compare(partial(timed, worker._state.publish), partial(timed, memcpy), 41)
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


def resident(run_dir, epochs):
    """Return the bytes in memory after each epoch; for a bare loop if `run_dir` is False."""
    torch.set_num_threads(1)
    sizes = []
    task = make_task(10, 1000, on_epoch=lambda _: sizes.append(psutil.Process().memory_info().rss))
    if run_dir is False:
        for _ in range(epochs):
            task.step(task.data[0])
            task.on_epoch(None)
        return sizes
    task.data *= 40
    with lt.TrainingWorker(task, epochs, run_dir=run_dir) as worker:
        worker.events.epoch_finished.connect(lambda: worker.preview(torch.ones(1, 1000), key=0))
        worker.start()
        worker.wait()
    return sizes


def memory():
    def apart(*arguments):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return np.array(pool.submit(resident, *arguments).result()) / (10 * 1001 * 1000 * 4)

    bare = apart(False, 10)[-1]
    with TemporaryDirectory() as folder:
        for name, run_dir in {"with a run folder": folder, "with none": None}.items():
            early, late = (np.median(part) for part in np.split(apart(run_dir, 36)[16:] - bare, 2))
            print(f"memory beyond a bare loop, {name}: {early:.1f} model sizes, later {late:.1f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    for measure in (snapshot, pause, memory):
        if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
            measure()
