"""The client's end: it sends a command, and waits for the answer."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from time import monotonic, sleep
from typing import Any

from livetrain._control import (
    BadInput,
    Boundary,
    LivetrainError,
    Outcome,
    PauseTimeout,
    PauseWithdrawn,
    State,
    WaitTimeout,
    WrongState,
)
from livetrain._runs.remote.commands import Command
from livetrain._runs.remote.heartbeat import DONE, RECEIVED
from livetrain._runs.remote.liveness import Liveness, LivenessMonitor

RECEIPT_SECONDS = 30.0
"""How long a live process may take to say that it has a command."""
_POLL_SECONDS, _SLOW_POLL_SECONDS, _WITHDRAW_SECONDS = 0.05, 0.25, 2.0
_ERRORS = {error.__name__: error for error in (BadInput, PauseWithdrawn)}


class _EndedError(WrongState):
    """The run has ended in the usual way."""


class Link:
    """Reaches a run through its folder. Any thread; every method blocks.

    A call returns only once the worker has its command. That alone keeps commands in order,
    however late their files show, and whatever the clocks say.
    """

    def __init__(self, run: Path) -> None:
        self.run = run
        self.look = LivenessMonitor(run).look

    def settle(self) -> Liveness:
        """Look until it is sure whether the process is alive."""
        return next(seen for seen in self._looks(None) if seen.is_sure)

    def request_pause(self, at: Boundary) -> None:
        with suppress(PauseWithdrawn):  # it was received, and someone has already resumed
            self._send({"command": "pause", "at": at}, RECEIVED)

    def pause(self, at: Boundary, timeout: float | None) -> None:
        """Return once the run is parked and saved, or has ended."""
        with suppress(_EndedError):
            seen = self._send({"command": "pause", "at": at}, DONE, timeout)
            if seen.status and seen.status.state in (State.RUNNING, State.PAUSING):
                raise PauseWithdrawn("The run was resumed before this pause() could return.")

    def resume(self) -> None:
        self._send({"command": "resume"})

    def stop(self) -> None:
        with suppress(_EndedError):
            self._send({"command": "stop"})

    def set_learning_rate(self, rate: float, **which: Any) -> None:
        self._send({"command": "set", "learning_rate": rate, **which})

    def rewind(self, epoch: int, timeout: float | None = None) -> None:
        self._send({"command": "rewind", "epoch": epoch}, DONE, timeout)

    def wait(self, timeout: float | None) -> None:
        """Return once no process trains the run."""
        if all(seen.alive for seen in self._looks(timeout, _SLOW_POLL_SECONDS)):
            raise WaitTimeout(f"The run still goes on after {timeout} s. Wait longer, or stop it.")

    def _send(
        self, content: Mapping[str, Any], until: str = DONE, timeout: float | None = None
    ) -> Liveness:
        began, command, is_received = monotonic(), None, False
        try:
            for seen in self._looks(timeout):
                answer = seen.beat.answers.get(command.key) if command and seen.beat else None
                if answer and answer.kind not in (RECEIVED, DONE):
                    raise _ERRORS.get(answer.kind, WrongState)(answer.message)
                if answer and answer.kind in (until, DONE):
                    return seen
                self._check_alive(seen, command)
                is_received = answer is not None
                if seen.listener and not command:
                    command = Command.post(self.run, seen.listener.writer, content)
                if not is_received and monotonic() - began > RECEIPT_SECONDS:
                    raise WrongState(_silence(self.run, seen))
            raise PauseTimeout(
                f"After {timeout} s, the run has not "
                + ("reached a boundary" if is_received else "answered")
                + ". Allow more time, or pause at the end of a step if epochs are long."
            )
        except BaseException:
            if command:
                self._withdraw(command)
            raise

    def _check_alive(self, seen: Liveness, command: Command | None) -> None:
        status, beat = seen.status, seen.beat
        if beat and command and beat.writer != command.writer:
            raise WrongState(
                f"Another process has taken over {self.run}, and the command was for the one "
                "before. Send it again if you still want it."
            )
        if seen.alive:
            return
        remedy = "Start it again with `livetrain resume`, or with its own script."
        if status and status.outcome is Outcome.DEAD:
            raise WrongState(f"The process that trained {self.run} is dead. {remedy}")
        raise _EndedError(f"No process is training {self.run}: it has ended. {remedy}")

    def _withdraw(self, command: Command) -> None:
        """Call off a command that has no final answer, whether the worker has taken it or not."""
        command.remove()
        if not (beat := self.look().listener) or beat.writer != command.writer:
            return
        if (answer := beat.answers.get(command.key)) and answer.kind not in (RECEIVED, DONE):
            return
        with suppress(LivetrainError):
            content = {"command": "withdraw", "key": command.key}
            key = Command.post(self.run, command.writer, content).key
            for seen in self._looks(_WITHDRAW_SECONDS):
                if not seen.listener or key in seen.listener.answers:
                    return

    def _looks(self, timeout: float | None, rest: float = _POLL_SECONDS) -> Iterator[Liveness]:
        end = monotonic() + (math.inf if timeout is None else timeout)
        yield self.look()
        while (left := end - monotonic()) > 0:
            sleep(min(rest, left))
            yield self.look()


def _silence(run: Path, seen: Liveness) -> str:
    cause = (
        "Its process may be suspended, or its disk may be full or out of reach."
        if seen.listener
        else "Its worker has not started."
    )
    return f"{run} has not answered for {RECEIPT_SECONDS:g} s, so the command is withdrawn. {cause}"
