"""The barrier keeps its promises in every order of turns, and a barrier with a fault does not."""

import inspect

import pytest
from interleavings.barrier_program import check, groups

from livetrain._control import barrier

# Each with the sound code, the faulty code, and two clients that can meet the fault.
PLANTED = {
    "the trainer does not wait for a holder": (
        "lambda: self._holder is None and (self._state is not State.PAUSED or self._jobs)",
        "lambda: self._state is not State.PAUSED or self._jobs",
        ("hold", "stop"),
    ),
    "a new job wakes nobody": (
        "self._jobs.append(job)\n                self._changed.notify_all()",
        "self._jobs.append(job)",
        ("pause", "submit"),
    ),
    "a pause returns during a job": (
        "if self._state is not State.PAUSED or self._busy:",
        "if self._state is not State.PAUSED:",
        ("pause", "submit"),
    ),
    "the trainer starts during a hold": (
        "self._changed.wait_for(lambda: self._holder is None)",
        "pass",
        ("hold", "hold"),
    ),
    "a job is accepted after the last": (
        "self._takes_jobs &= not last",
        "pass",
        ("submit", "stop"),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("clients", groups(2), ids=" and ".join)
def test_two_clients_in_every_order_with_one_preemption(clients):
    assert check(clients, 1) > 10


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault_is_found(fault):
    source, (sound, faulty, clients) = inspect.getsource(barrier), PLANTED[fault]
    assert source.count(sound) == 1
    exec(source.replace(sound, faulty), module := {"__name__": barrier.__name__})
    with pytest.raises(AssertionError, match="The turns were"):
        check(clients, 1, module["Barrier"])
