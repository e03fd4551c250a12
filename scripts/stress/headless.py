"""Random commands from eight threads, and from three more through the run folder."""

import itertools
import logging
import random
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from unittest.mock import patch

import torch
from torch import nn

import livetrain as lt
from livetrain._engine import remote_control

THREADS, REMOTE_THREADS, COMMANDS_PER_WORKER = 8, 3, 2000
torch.set_num_threads(1)


def counting_task():
    """Each weight equals the number of steps, so one from another step stands out."""
    model = nn.ParameterList(torch.zeros(64) for _ in range(6))
    optimizer = torch.optim.SGD(model.parameters(), 1.0)

    def step(batch):
        optimizer.zero_grad()
        loss = -sum(weight.sum() for weight in model)
        loss.backward()
        optimizer.step()
        return loss

    return lt.Task(model, optimizer, [0, 1, 2], step, predict=lambda replica, x: values(replica))


def values(model):
    return set(torch.cat(list(model)).tolist())


def command(worker, rng):
    model, at = worker.task.model, rng.choice(["step", "epoch"])
    match rng.choices(range(7), [15, 10, 15, 30, 15, 5, 10])[0]:
        case 0:
            with suppress(lt.PauseWithdrawn, lt.PauseTimeout):
                worker.pause(rng.choice([None, 0, 0.001]), at=at)
        case 1:
            worker.request_pause(at=at)
        case 2:
            with worker.paused(at=at, edit=rng.random() < 0.2) as status:
                time.sleep(0)  # lets a training thread that is not parked show itself
                assert values(model) == {status.step} == {worker.status.step}, "a step in a hold"
        case 3:
            worker.resume()
        case 4:
            with suppress(CancelledError):
                preview = worker.preview(None, key=rng.choice([None, 1])).result()
                assert preview.output == {preview.step}, "a torn preview"
        case 5 if kept := worker.checkpoints:
            epoch = rng.choice(kept)
            with suppress(lt.BadInput):  # it has been thinned out since
                worker.rewind(rng.choice([int, worker.snapshot])(epoch))
        case 6:
            with suppress(lt.WrongState):  # it has been stopped
                seen, step = worker.submit(lambda: (values(model), worker.status.step)).result()
                assert seen == {step}, "a job in mid-step"


def remote_command(run, rng):
    at = rng.choice(["step", "epoch"])
    match rng.choices(range(5), [25, 10, 35, 15, 15])[0]:
        case 0:
            with suppress(lt.PauseWithdrawn, lt.PauseTimeout):
                run.pause(rng.choice([None, None, 0.01]), at=at)
                snapshot = run.snapshot()
                weights = torch.cat(list(snapshot.state_dict().values()))
                assert set(weights.tolist()) == {snapshot.step}, "a torn snapshot on the disk"
        case 1:
            run.request_pause(at=at)
        case 2:
            run.resume()
        case 3:
            run.set_learning_rate(1.0)
        case 4 if kept := run.checkpoints:
            with suppress(lt.BadInput):  # it has been thinned out since
                run.rewind(rng.choice(kept))


def command_locally(worker, rng, count):
    for left in reversed(range(count)):
        worker.stop() if left < 10 and rng.random() < 0.05 else command(worker, rng)
    worker.resume()


def command_remotely(worker, rng, run_dir):
    """Go on until the run has ended, and return the number of commands."""
    sent = 0
    with lt.connect(run_dir) as run:
        while worker.status.state != "finished":
            sent += 1
            try:
                remote_command(run, rng)
            except lt.WrongState:
                assert worker.status.state in ("stopping", "finished"), "a live run has refused"
    return sent


def command_one_worker(count, seed, run_dir):
    """Return the number of remote commands, which come on top of ``count``."""
    rngs = (random.Random(f"{seed} {index}") for index in itertools.count())
    with (
        ThreadPoolExecutor(THREADS + REMOTE_THREADS) as pool,
        lt.TrainingWorker(counting_task(), run_dir=run_dir, checkpoint_every=0) as worker,
    ):
        for events in vars(worker.events).values():
            events.connect(lambda: time.sleep(0.001))
            events.connect(lambda: 1 / 0)
        worker.start()
        remote = [
            pool.submit(command_remotely, worker, next(rngs), run_dir)
            for _ in range(REMOTE_THREADS if run_dir else 0)
        ]
        each = -(-count // THREADS)
        for local in [
            pool.submit(command_locally, worker, next(rngs), each) for _ in range(THREADS)
        ]:
            local.result()
    step = worker.status.step
    assert [f for f in worker.findings if f.severity != "info"] == []
    logged = worker.history["loss"].steps if "loss" in worker.history else ()  # rewound to 0
    assert logged == tuple(range(1, step + 1)), "a broken history"
    return sum(each.result() for each in remote)


def commands(count, seed, folder):
    logging.getLogger("livetrain").setLevel(logging.CRITICAL)  # the raising listeners are logged
    remote = 0
    with patch.object(remote_control, "POLL_SECONDS", 0.01):  # so that many are remote
        for number, done in enumerate(range(0, count, COMMANDS_PER_WORKER)):
            run_dir = folder / str(number) if number % 2 else None
            size = min(COMMANDS_PER_WORKER, count - done)
            remote += command_one_worker(size, f"{seed} {number}", run_dir)
            yield
    print(f"{remote} more commands came through the run folder")
