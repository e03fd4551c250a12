"""Random commands from eight threads."""

import logging
import random
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress

import torch
from torch import nn

import livetrain as lt

THREADS, COMMANDS_PER_WORKER = 8, 2000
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


def commands(count, seed, folder):
    logging.getLogger("livetrain").setLevel(logging.CRITICAL)  # the raising listeners are logged
    for number, done in enumerate(range(0, count, COMMANDS_PER_WORKER)):
        run_dir = folder / str(number) if number % 2 else None
        each = -(-min(COMMANDS_PER_WORKER, count - done) // THREADS)

        def commander(index, worker=None, each=each, number=number):
            rng = random.Random(f"{seed} {number} {index}")
            for left in reversed(range(each)):
                worker.stop() if left < 10 and rng.random() < 0.05 else command(worker, rng)
            worker.resume()

        with lt.TrainingWorker(counting_task(), run_dir=run_dir, checkpoint_every=0) as worker:
            for events in vars(worker.events).values():
                events.connect(lambda: time.sleep(0.001))
                events.connect(lambda: 1 / 0)
            worker.start()
            with ThreadPoolExecutor(THREADS) as pool:
                list(pool.map(commander, range(THREADS), [worker] * THREADS))
        step = worker.status.step
        assert [f for f in worker.findings if f.severity != "info"] == []
        assert worker.history.tail("loss", 0).steps == tuple(range(1, step + 1)), "a broken history"
        yield
