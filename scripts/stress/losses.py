"""Kills and a disk that fills: the run must end with the same bits as an unbroken one."""

import errno
import logging
import os
import random
import signal
import time
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import torch
from torch import nn

import livetrain as lt
from livetrain._engine.loops import schedule
from livetrain._runs.storage import RunFolder

torch.set_num_threads(1)


def noisy_task(batches):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 64), nn.BatchNorm1d(64), nn.Dropout(), nn.Linear(64, 1))
    samples = torch.utils.data.TensorDataset(*torch.randn(8 * batches, 9).split(8, dim=1))
    data = torch.utils.data.DataLoader(samples, 8, shuffle=True)
    return lt.Task.supervised(model, torch.optim.Adam(model.parameters()), data, nn.MSELoss())


def train(batches, epochs, run_dir, meanwhile=lambda worker: None):
    options = {"run_dir": run_dir, "resume": bool(run_dir), "checkpoint_every": 0.02}
    with lt.TrainingWorker(noisy_task(batches), epochs, **options) as worker:
        worker.start()
        meanwhile(worker)
        worker.wait()
    return worker


def check_ends_as_if_unbroken(batches, folder, step):
    epochs = step // batches + 2
    broken, whole = train(batches, epochs, folder), train(batches, epochs, None)
    assert dict(broken.history) == dict(whole.history) == dict(lt.load_run(folder).history)
    assert "run-damaged" not in [finding.code for finding in broken.findings]
    torch.testing.assert_close(
        *(worker.snapshot().state_dict() for worker in (broken, whole)), rtol=0, atol=0
    )


def kills(count, seed, folder, batches=8, longest=0.15):
    rng, steps = random.Random(seed), [0]
    train(8, 1, None)  # so that the children need not load what torch imports late
    for _ in range(count):
        ready, told = os.pipe()
        if not (child := os.fork()):
            try:
                train(batches, None, folder, lambda _, told=told: os.write(told, b"!"))
            finally:
                os._exit(1)
        os.close(told)
        assert os.read(ready, 1), "the run did not resume"
        os.close(ready)
        time.sleep(rng.uniform(0, longest))
        os.kill(child, signal.SIGKILL)
        assert os.waitpid(child, 0)[1] == signal.SIGKILL, "the run failed before it was killed"
        steps.append(lt.load_run(folder).step)
        yield
    assert steps == sorted(steps), "a kill went back past a checkpoint"
    assert count < 20 or batches == 8 or any(step % batches for step in steps), "none in mid-epoch"
    check_ends_as_if_unbroken(batches, folder, steps[-1])


def mid_epoch_kills(count, seed, folder):
    with patch.object(schedule, "_SHARE", 1):  # so that many kills hit a save
        yield from kills(count, seed, folder, batches=min(1000, 60 * count), longest=0.6)


class Disk:
    """The folder may hold ``room`` bytes. A write past that fails when it is synced."""

    def __init__(self, folder):
        self.folder, self.room, self._fsync = folder, 10**9, os.fsync

    def free(self):
        used = 0
        for parent, _, names in os.walk(self.folder):
            for name in names:
                with suppress(FileNotFoundError):
                    used += Path(parent, name).stat().st_size
        return self.room - used

    def fsync(self, descriptor):
        is_inside = Path(f"/proc/self/fd/{descriptor}").readlink().is_relative_to(self.folder)
        if is_inside and self.free() < 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._fsync(descriptor)


def disk(count, seed, folder):
    """Stop and resume, while a simulated disk fills and empties. Linux only."""
    logging.getLogger("livetrain").setLevel(logging.ERROR)
    rng, drive, batches = random.Random(seed), Disk(folder), 20
    step = train(batches, 1, folder).status.step

    def fill_and_empty(worker):
        assert worker.status.step >= step, "a stop has lost steps"
        for _ in range(rng.randrange(1, 5)):
            spare = rng.choice([-1, 0, 20_000, 60_000, 10**9])
            drive.room += spare - drive.free()
            time.sleep(rng.uniform(0, 0.05))
        worker.stop()

    with (
        patch.object(os, "fsync", drive.fsync),
        patch.object(RunFolder, "free_bytes", lambda _: drive.free()),
    ):
        for _ in range(count):
            step = train(batches, None, folder, fill_and_empty).status.step
            yield
    check_ends_as_if_unbroken(batches, folder, step)
