"""A fault on one rank: replaying its step alone, and telling the other ranks of it."""

import pickle
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch._C._distributed_c10d import FakeProcessGroup

from livetrain._control import Finding, Severity
from livetrain._engine.distributed.channel import (
    FAULT,
    ControlChannel,
    PeerLost,
    abort_group,
)
from livetrain._engine.snapshots.cloning import wrappers_in
from livetrain._integrity import IN_GRADIENTS, ThreadMode

_RAISED = "alarm"
_POLL_SECONDS = 0.5  # a blocking wait would lock the store for the whole process
_GRACE_SECONDS = 1.5  # for the others to finish a step that does not depend on the faulty rank
_TIMEOUT = timedelta(seconds=60)  # for a rank that is busy outside any collective
_BROKEN_CONNECTION = ("gloo/transport", "pair closure")


class FaultRelay:
    """Findings go through the store, where a thread on each rank watches for them.

    If the ranks do not meet soon after, some are stuck in a collective that will never
    complete. The watchers then abort the user's groups, which makes those raise.
    """

    def __init__(self, channel: ControlChannel) -> None:
        self._channel = channel
        self._received: dict[int, Finding] = {}
        self._has_aborted = False
        self._over = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="livetrain-alarm", daemon=True)

    def start(self) -> None:
        self._watcher.start()

    def stop(self) -> None:
        self._over.set()
        if self._watcher.is_alive():
            self._watcher.join()

    def is_from_peer(self, error: BaseException) -> bool:
        """Whether an exception says no more than that another rank has failed or gone."""
        if self._has_aborted or isinstance(error, PeerLost | dist.DistError):
            return True
        return isinstance(error, RuntimeError) and any(w in str(error) for w in _BROKEN_CONNECTION)

    def announce(self, finding: Finding) -> None:
        """Tell the others, and block until they have all noticed or are given up."""
        channel = self._channel
        finding = replace(finding, message=f"On rank {channel.rank}: {finding.message}")
        self._received[channel.rank] = finding
        with suppress(dist.DistError):  # the store may have died with its process
            channel.store.set(f"fault/{channel.rank}", pickle.dumps(finding))  # type: ignore[arg-type]
            channel.store.set(_RAISED, "")
        try:
            channel.exchange(FAULT, timeout=_TIMEOUT)
        except PeerLost:
            self._abort_groups()

    def findings(self) -> list[Finding]:
        """Stand down, and return the ranks' faults with the likeliest cause first."""
        self.stop()
        with suppress(dist.DistError):
            self._listen()
        received = [finding for _, finding in sorted(self._received.items())]
        causes = [finding for finding in received if finding.code != "rank-lost"]
        # The all-reduce hands one rank's NaN to all, but only that rank can say where it arose.
        causes.sort(key=lambda finding: (IN_GRADIENTS in finding.message, -len(finding.sites)))
        return causes or received[:1] or [rank_lost("its finding was lost with the store")]

    def _watch(self) -> None:
        with suppress(dist.DistError):  # no store is an alarm too
            while not self._over.wait(_POLL_SECONDS):
                if self._channel.store.check([_RAISED]):
                    self._listen()  # now, while the store is sure to be there
                    break
        if not self._over.wait(_GRACE_SECONDS):
            self._abort_groups()

    def _listen(self) -> None:
        store = self._channel.store
        for rank in range(self._channel.size):
            if rank not in self._received and store.check([key := f"fault/{rank}"]):
                self._received[rank] = pickle.loads(store.get(key))

    def _abort_groups(self) -> None:
        self._has_aborted = True
        for group in list(dist.distributed_c10d._world.pg_map):
            abort_group(group)


def rank_lost(reason: object) -> Finding:
    """Say that another rank has died, hangs or cannot be reached."""
    return Finding(
        code="rank-lost",
        severity=Severity.ERROR,
        message=f"Another rank no longer answers: {reason}",
        hint="Read the other ranks' output: one was killed, ran out of memory, or skipped a "
        "collective. Start the job again with resume=True to continue from the last checkpoint.",
    )


def replay_alone(replay: Callable[[], None], model: nn.Module) -> None:
    """Run a replay in which DDP stands aside, and no other collective leaves the process."""
    with ExitStack() as stack:
        for wrapper in wrappers_in(model).values():
            wrapper.reducer._reset_state()  # it may be in the middle of the failed step
            vars(wrapper)["forward"] = wrapper.module
            stack.callback(vars(wrapper).pop, "forward")
        stack.enter_context(_FakeCollectives())
        replay()


class _FakeCollectives(ThreadMode):
    """Hands this thread's collectives to torch's fake backend, which completes them at once."""

    def __torch_dispatch__(
        self, func: Any, types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func.namespace == "c10d":
            args = tuple(_faked(arg) if _is_group(arg) else arg for arg in args)
        return func(*args, **kwargs or {})


def _is_group(value: Any) -> bool:
    return isinstance(value, torch.ScriptObject) and value._type().name() == "ProcessGroup"  # type: ignore[attr-defined]


def _faked(boxed: Any) -> Any:
    real = dist.ProcessGroup.unbox(boxed)
    fake = dist.ProcessGroup(real.rank(), real.size())  # type: ignore[call-arg]
    backend = FakeProcessGroup._create_internal(real.rank(), real.size())
    for device in real._device_types:
        fake._register_backend(device, dist.ProcessGroup.BackendType.CUSTOM, backend)
    return fake.boxed()
