"""A run in another process, on a local disk: commands, strokes, and what listening costs."""

import os
import subprocess
import sys
import threading
import time
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import torch
from worker_cost import make_task, timed

import livetrain as lt
from livetrain._io.regions import whole
from livetrain._project import ImageLayer, View, Workbench, problems_of

SIDE, KINDS = 512, 8


def describe(seconds):
    return f"{np.median(seconds):.2f} s as the median, and {max(seconds):.2f} s at most"


def listening():
    """The thread's CPU time is the most that it can take from training."""
    with (
        TemporaryDirectory() as folder,
        lt.TrainingWorker(make_task(4, 1000, steps_per_epoch=10**9), run_dir=folder) as worker,
    ):
        worker.start()
        time.sleep(1)
        thread = next(each for each in threading.enumerate() if each.name == "livetrain-remote")
        clock = partial(time.clock_gettime, time.pthread_getcpuclockid(thread.ident))
        used, seconds = -clock(), timed(partial(time.sleep, 30))
        print(f"listening takes {(used + clock()) / seconds:.2%} of a core")


def until(bench, condition):
    while bench.poll() or not condition():
        assert not problems_of(bench), problems_of(bench)
        time.sleep(0.02)


def paint(bench, kind):
    """Each kind is a band of the image, with a grey value of its own."""
    labels, top = bench.project.images.strokes, kind * SIDE // KINDS
    labels.data[top + 30 : top + 35, 100:200] = kind + 1
    labels.note_edit()


def commands(folder):
    times, rng = [], np.random.default_rng(0)
    with lt.connect(folder) as run:
        for _ in range(15):
            for send in partial(run.pause, at="step"), run.resume:
                time.sleep(rng.random())
                times.append(timed(send))
    print(f"a pause at a step takes {describe(times[::2])}")
    print(f"a resume takes {describe(times[1::2])}")


def strokes(bench, kinds):
    """A new class counts as shown when 80% of its band has it."""
    (preview,), view = bench.project.previews, View(*[whole(kinds.shape)] * 3)

    def is_shown(kind):
        result = preview.poll(view)
        return result and (result.labels[kinds == kind] == kind + 1).mean() > 0.8

    times = []
    for kind in range(2, KINDS):
        paint(bench, kind)
        times.append(timed(partial(until, bench, partial(is_shown, kind))))
    print(f"a new class, painted here and trained there, shows after {describe(times)}")


def main():
    kinds = np.arange(SIDE).repeat(SIDE).reshape(SIDE, SIDE) * KINDS // SIDE
    image = np.random.default_rng(0).normal(kinds * 3 % KINDS, 0.3).astype(np.float32)
    bench = Workbench()
    bench.set_layers([ImageLayer("bands", image)])
    bench.pick_brush(1)
    training = bench.project.training
    paint(bench, 0), paint(bench, 1)
    bench.train()
    until(bench, lambda: training.run and training.run.handle.status.epoch >= 3)
    bench.stop()
    until(bench, lambda: training.can_continue)
    folder = training.run.handle.folder
    command = [sys.executable, "-m", "livetrain", "resume", folder, "--threads", "1"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as trainer:
        try:
            until(bench, lambda: training.main_action == "Pause" and bench.project.previews)
            strokes(bench, kinds)
            commands(folder)
        finally:
            trainer.kill()
    bench.close()


if __name__ == "__main__":
    torch.set_num_threads(1)
    listening()
    with TemporaryDirectory() as os.environ["XDG_DATA_HOME"]:
        main()
