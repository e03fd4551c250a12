"""The real barrier and the real way to cross it, with a few clients and the promises to them.

To explore further than the tests do:
PYTHONPATH=tests python -m interleavings.barrier_program CLIENTS PREEMPTIONS
"""

import sys
from contextlib import contextmanager, suppress
from functools import partial
from itertools import combinations_with_replacement
from types import SimpleNamespace
from unittest import mock

from greenlet import getcurrent
from interleavings.scheduler import Condition, Thread, explore

from livetrain import PauseTimeout, PauseWithdrawn
from livetrain._control import Barrier, Outcome
from livetrain._engine.strategy import Strategy

STEPS = 2  # in its one epoch


class Program:
    """One run. It also stands in for the model's state, which the strategy calls."""

    def __init__(self, scheduler, barrier_class):
        self.scheduler, self.announced = scheduler, []
        self.barrier = barrier_class(self.announced.append)
        self.user = None  # the thread that has the model
        self.step = self.releases_begun = self.releases_ended = 0
        self.is_pause_owed = False

    def run(self, clients, *, started):
        """``started`` is whether the clients come after the start, or may also come before."""
        threads = [
            Thread(self.scheduler, f"{number} {name}", partial(CLIENTS[name], self))
            for number, name in enumerate(clients)
        ]
        Thread(self.scheduler, "starter", partial(self.start, threads if started else [])).start()
        for thread in [] if started else threads:
            thread.start()
        self.scheduler.run()
        assert self.announced[-1].state == "finished"

    def start(self, clients):
        with self.barrier._changed:  # as the worker's lock for starting and stopping does
            if self.barrier.status.state == "idle":
                self.barrier.start(Thread(self.scheduler, "trainer", self.train))
        for client in clients:
            client.start()

    @contextmanager
    def using_model(self):
        assert self.user is None, f"{self.user.name} has the model at the same time."
        self.user = getcurrent()
        self.scheduler.point()
        yield
        self.user = None

    # The training thread

    def train(self):
        strategy, barrier = Strategy(self, self, None), self.barrier

        def cross(boundary):
            self.scheduler.point()  # it reads the state without the lock
            return strategy.cross(boundary)

        barrier.take_over()
        goes_on = cross("epoch")
        while goes_on and self.step < STEPS:
            with self.using_model():
                assert not self.is_pause_owed, "It trains, though pause() has returned."
                self.step += 1
            goes_on = cross("step") and (self.step < STEPS or cross("epoch"))
        self.run_jobs(last=True)
        self.check_unchanged()
        barrier.finish(Outcome.COMPLETED if goes_on else Outcome.STOPPED)

    def run_jobs(self, last=False):
        for job in self.barrier.take_jobs(last=last):
            job()

    def before_pause(self):
        with self.using_model():
            pass

    check_unchanged = before_pause

    # The clients

    def pause(self, at, timeout=None):
        ended = self.releases_ended
        with suppress(PauseTimeout, PauseWithdrawn):
            status = self.barrier.pause(at, timeout)
            if self.releases_begun == ended:  # nobody else can have ended it
                assert status.state in ("idle", "paused", "finished")
                assert self.user is None or self.user.name != "trainer", "It is not parked."
                self.is_pause_owed = True
            self.scheduler.point()
        self.resume()

    def resume(self):
        self.is_pause_owed = False
        self.releases_begun += 1
        self.barrier.resume()
        self.releases_ended += 1

    def hold(self, at, timeout=None):
        with suppress(PauseTimeout), self.barrier.hold(at, timeout), self.using_model():
            pass

    def submit(self):
        def job():
            with self.using_model():
                pass
            with done:
                results.append(True)
                done.notify_all()

        done, results = Condition(self.scheduler), []
        if self.barrier.submit(job):
            with done:
                assert done.wait_for(lambda: results) == [True]

    def submit_in_a_pause(self):
        self.barrier.request_pause("step")
        self.submit()
        self.resume()

    def stop(self):
        if self.barrier.stop():
            self.run_jobs(last=True)
        assert self.barrier.wait(None).state == "finished"


CLIENTS = {
    "pause": partial(Program.pause, at="epoch"),
    "pause at a step": partial(Program.pause, at="step"),
    "pause with a time-out": partial(Program.pause, at="epoch", timeout=1),
    "hold": partial(Program.hold, at="epoch"),
    "hold at a step, with a time-out": partial(Program.hold, at="step", timeout=1),
    "submit": Program.submit,
    "submit in a pause": Program.submit_in_a_pause,
    "stop": Program.stop,
}


def check(clients, preemptions, barrier_class=Barrier):
    """Return the number of orders, with clients that come before the start and after it."""

    def program(scheduler, started):
        threading.Condition = partial(Condition, scheduler)
        Program(scheduler, barrier_class).run(clients, started=started)

    threading = SimpleNamespace(current_thread=getcurrent)
    module = barrier_class.__init__.__globals__
    with mock.patch.dict(module, threading=threading, wait_for=Condition.wait_for):
        return sum(explore(partial(program, started=each), preemptions) for each in (False, True))


def groups(size):
    return list(combinations_with_replacement(CLIENTS, size))


if __name__ == "__main__":
    size, preemptions = map(int, sys.argv[1:])
    print(sum(check(clients, preemptions) for clients in groups(size)), "orders keep the promises")
