"""Every command in every state, and random commands from several threads."""

import random
import threading
from contextlib import ExitStack, contextmanager, suppress

import pytest
import torch
from helpers import PATIENCE, assert_same, codes, gated, in_thread, make_task, run, state_of

import livetrain as lt

STATES = ["idle", "running", "pausing", "paused", "stopping", "finished"]


@contextmanager
def worker_in(state):
    with ExitStack() as stack:
        if state in ("running", "pausing", "stopping"):
            worker, _ = stack.enter_context(gated())
        else:
            worker = stack.enter_context(lt.TrainingWorker(make_task(), 1))
        if state in ("pausing", "paused"):
            worker.request_pause()
        if state == "stopping":
            worker.stop()
        if state in ("paused", "finished"):
            worker.start()
            worker.pause() if state == "paused" else worker.wait()
        assert worker.status.state == state
        yield worker


def hold(worker):
    with worker.paused(timeout=0):
        pass


def submit(worker):
    job = worker.submit(lambda: None)
    if job.done():
        job.result()


SAME = object()
MOVES_ON = {"running", "stopping", "finished"}
LATE, NOT_PARKED, NOT_DONE = lt.WrongState, lt.PauseTimeout, lt.WaitTimeout
# What each command leads to: a state, one of a set of states, or an error.
TABLE = {
    # idle, running, pausing, paused, stopping, finished
    "start": (lambda w: w.start(), [MOVES_ON, LATE, LATE, LATE, LATE, LATE]),
    "request_pause": (lambda w: w.request_pause(), [SAME, "pausing", SAME, SAME, SAME, SAME]),
    "pause": (lambda w: w.pause(0), [SAME, NOT_PARKED, NOT_PARKED, SAME, NOT_PARKED, SAME]),
    "paused": (hold, [SAME, NOT_PARKED, NOT_PARKED, SAME, NOT_PARKED, SAME]),
    "resume": (lambda w: w.resume(), [SAME, SAME, "running", MOVES_ON, SAME, SAME]),
    "stop": (
        lambda w: w.stop(),
        ["finished", "stopping", "stopping", {"stopping", "finished"}, SAME, SAME],
    ),
    "wait": (lambda w: w.wait(0), [lt.WouldDeadlock, *[NOT_DONE] * 4, SAME]),
    "submit": (submit, [*[SAME] * 5, LATE]),
    "set_learning_rate": (lambda w: w.set_learning_rate(0.5), [SAME] * 6),
    "snapshot": (lambda w: w.snapshot().state_dict(), [SAME] * 6),
    "preview": (lambda w: w.preview(torch.ones(1, 4)).result(PATIENCE), [SAME] * 6),
}


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("name", TABLE)
def test_every_command_in_every_state(name, state):
    command, row = TABLE[name]
    expected = row[STATES.index(state)]
    with worker_in(state) as worker:
        if isinstance(expected, type):
            with pytest.raises(expected):
                command(worker)
            expected = SAME
        else:
            command(worker)
        allowed = (
            expected if isinstance(expected, set) else {state if expected is SAME else expected}
        )
        assert worker.status.state in allowed
    assert worker.status.state == "finished"
    assert worker.status.outcome in ("stopped", "completed")


@pytest.mark.parametrize("seed", range(6))
def test_random_commands_never_deadlock_lose_a_resume_or_step_while_paused(seed):
    holders, violations, reached_target = [], [], threading.Event()

    def before_step():
        if holders or worker.status.state == "paused":
            violations.append(worker.status)

    def hold_briefly(at):
        with worker.paused(PATIENCE, at=at) as status:
            holders.append(threading.get_ident())
            worker.resume()
            worker.preview(torch.ones(1, 4)).result(PATIENCE)
            assert len(holders) == 1
            assert worker.status.step == status.step
            holders.pop()

    def commands(rng):
        for _ in range(120):
            at = rng.choice(["epoch", "step"])
            with suppress(lt.PauseWithdrawn, lt.PauseTimeout):
                match rng.randrange(5):
                    case 0:
                        worker.pause(rng.choice([0, 0.001, None]), at=at)
                    case 1:
                        worker.request_pause(at=at)
                    case 2:
                        worker.submit(lambda: holders and violations.append("job")).result(PATIENCE)
                    case 3:
                        worker.preview(torch.ones(1, 4), key="k")
                    case 4:
                        worker.resume()
            if rng.random() < 0.15:
                hold_briefly(at)

    torch.manual_seed(seed)
    with lt.TrainingWorker(make_task(before_step=before_step)) as worker:
        worker.start()
        threads = [in_thread(commands, random.Random(seed * 10 + n)) for n in range(4)]
        for thread in threads:
            thread.result(PATIENCE * 2)
        target = worker.status.epoch + 2
        worker.events.epoch_finished.connect(lambda r: r.epoch >= target and reached_target.set())
        worker.resume()
        assert reached_target.wait(PATIENCE), "the last resume was lost"
        epochs = worker.pause().epoch
    assert violations == []
    assert [code for code in codes(worker) if code != "loss-spike"] == []

    torch.manual_seed(seed)
    undisturbed = run(make_task(), epochs, guard="off")
    assert_same(state_of(worker.task.model), state_of(undisturbed.task.model))
