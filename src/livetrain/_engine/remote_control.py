"""Obeying the commands that come through the run folder, and keeping up its heartbeat."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any

from livetrain._control import (
    BadInput,
    Outcome,
    RunInUse,
    SerialExecutor,
    State,
    Status,
    WrongState,
)
from livetrain._engine.loops.loop import Loop
from livetrain._engine.state import learning_rates
from livetrain._engine.state.model_state import ModelState
from livetrain._engine.threads import Ticker
from livetrain._runs.remote import Inbox

POLL_SECONDS = 0.2
_BEAT_SECONDS, _IDLE_BEAT_SECONDS = 1.0, 5.0
_RATE_SECONDS = 0.2  # an answer waits this long for a new rate, so that it can show it


class RemoteControl:
    """Listens on a thread of its own, which never waits for a step or for a checkpoint.

    What does wait for those runs on the executors. With no folder to write, it does nothing.
    ``stop`` and ``set_rate`` are the worker's.
    """

    def __init__(
        self,
        state: ModelState,
        loop: Loop,
        stop: Callable[[], None],
        set_rate: Callable[[list[learning_rates.Group], float], None],
    ) -> None:
        self._state, self._barrier, self._writer = state, state.barrier, state.writer
        self._loop, self._stop, self._set_rate = loop, stop, set_rate
        # There are two, because a pause may wait for hours.
        self._executors = {x: SerialExecutor(f"livetrain-remote-{x}s") for x in ("pause", "rewind")}
        self._withdrawals: dict[str, Callable[[], None]] = {}
        self._wake, self._is_closing = threading.Event(), False
        self._thread: threading.Thread | None = None
        self._beat()
        self._idle_beat: Ticker | None = None
        if self._writer.inbox:  # a worker that waits for its start must not look dead
            self._idle_beat = Ticker("livetrain-idle", _IDLE_BEAT_SECONDS, self._beat)

    def end_idle_beat(self) -> None:
        if self._idle_beat:
            self._idle_beat.stop()

    def start(self) -> None:
        if self._writer.has_folder:
            self._thread = threading.Thread(
                target=self._listen, name="livetrain-remote", daemon=True
            )
            self._thread.start()

    def finish(self, outcome: Outcome) -> None:
        """Stop listening, and say how the run has ended. Call it while the folder is locked."""
        self._is_closing = True
        self._wake.set()
        if self._thread:
            self._thread.join()
        self._beat(outcome)

    def drain(self) -> None:
        """Block until the pauses and the rewinds have their answers."""
        for executor in self._executors.values():
            executor.drain()

    def _beat(self, outcome: Outcome | None = None) -> None:
        with suppress(OSError, BadInput, RunInUse):  # the writer reports those
            if inbox := self._writer.inbox:
                self._writer.check_present()
                answers, status = inbox.answers(), self._loop.describe(self._barrier.status)
                state = State.FINISHED if outcome else status.state
                status = replace(status, state=state, outcome=outcome)
                inbox.beat(answers, status, can_rewind=not self._loop.cannot_rewind)

    def _listen(self) -> None:
        state, beat_at = None, 0.0
        while not self._is_closing:
            has_answer = self._wake.is_set()
            self._wake.clear()
            has_answer |= self._take_commands()
            if has_answer or self._barrier.status.state is not state or monotonic() >= beat_at:
                state, beat_at = self._barrier.status.state, monotonic() + _BEAT_SECONDS
                self._beat()
            if not self._is_closing:
                self._wake.wait(POLL_SECONDS)

    def _take_commands(self) -> bool:
        inbox, has_taken = self._writer.inbox, False
        if not (inbox and self._owns_folder()):  # or it would remove another worker's commands
            return False
        with suppress(OSError):
            for command in inbox.take():
                has_taken = True
                try:
                    rest = self._obey(inbox, command.key, content := command.read())
                except Exception as error:
                    inbox.answer(command.key, error)
                else:
                    finish = partial(self._complete, inbox, command.key, rest)
                    self._executors[content["command"]].post(finish) if rest else finish()
        return has_taken

    def _owns_folder(self) -> bool:
        try:
            self._writer.check_present()
        except RunInUse:
            self._stop()
            return False
        except (OSError, BadInput):
            return False
        return True

    def _obey(self, inbox: Inbox, key: str, command: Any) -> Callable[[], None] | None:
        """Do what takes no time. Return the rest, if there is any."""
        barrier = self._barrier
        match command:
            case {"command": "pause", "at": at}:
                token = barrier.request_pause(at)
                self._withdrawals[key] = partial(barrier.withdraw, token)
                self._mark(command)
                return partial(self._save_when_parked, partial(barrier.await_pause, token))
            case {"command": "resume"}:
                self._mark(command)
                self._withdrawals.clear()
                barrier.resume()
            case {"command": "stop"}:
                self._mark(command)
                self._stop()
            case {"command": "set", "learning_rate": rate}:
                rate, has_landed = learning_rates.check_rate(rate), threading.Event()
                self._set_rate(self._groups_of(command), rate)
                self._mark(command, f"learning rate {rate:g}")
                if barrier.submit(has_landed.set):
                    has_landed.wait(_RATE_SECONDS)
            case {"command": "rewind", "epoch": int(epoch)} if not isinstance(epoch, bool):
                if self._loop.cannot_rewind:
                    raise WrongState(self._loop.cannot_rewind)
                self._withdrawals[key] = (is_withdrawn := threading.Event()).set
                return partial(self._rewind, command, is_withdrawn)
            case {"command": "withdraw", "key": str(other)}:
                inbox.ignore(other)
                self._withdrawals.pop(other, lambda: None)()
            case _:
                raise BadInput(
                    f"The run does not understand the command {command!r:.200}. Check its "
                    "arguments, and that both sides have the same version of livetrain."
                )
        return None

    def _complete(self, inbox: Inbox, key: str, rest: Callable[[], None] | None) -> None:
        try:
            if rest:
                rest()
        except Exception as error:
            inbox.answer(key, error)
        else:
            inbox.answer(key)
        self._wake.set()

    def _save_when_parked(self, await_pause: Callable[[float | None], Status]) -> None:
        is_saved = False
        while await_pause(None).state is State.PAUSED and not is_saved:  # raises after a resume
            is_saved = self._save("paused")

    def _rewind(self, command: Any, is_withdrawn: threading.Event) -> None:
        state = self._state
        past = state.snapshots.of_epoch(command["epoch"])  # now: it may be dropped before the hold
        with self._barrier.hold("step", None):
            if is_withdrawn.is_set() or self._barrier.status.state is State.FINISHED:
                raise WrongState("The run has ended, or the rewind was withdrawn.")
            state.rewind(past, None)
            self._mark(command, f"rewind to epoch {past.epoch}")
            self._save("rewound")

    def _save(self, what: str) -> bool:
        try:
            return self._writer.save_now(self._state.snapshots.latest)
        except Exception as error:
            raise WrongState(
                f"The run is {what}, but its weights could not be saved: {error}. Free some "
                "space, or bring the folder back."
            ) from error

    def _groups_of(self, command: Any) -> list[learning_rates.Group]:
        task = self._state.task
        if (index := command.get("index")) is not None:
            return [learning_rates.group_at(task, index)]
        return learning_rates.choose_groups(task, command.get("optimizer"), command.get("group"))

    def _mark(self, command: Any, text: str = "") -> None:
        sender = f", sent from {command['from']!s:.80}" if "from" in command else ""
        step = self._barrier.status.step
        self._state.history.mark(step, "command", (text or command["command"]) + sender)
