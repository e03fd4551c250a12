"""Telling all ranks of a fault, even those that wait in a collective for the faulty one."""

import pickle
import threading
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import torch.distributed as dist

from livetrain._control import Finding, Severity
from livetrain._engine.distributed.link import FAULT, Link, PeerLost, sever
from livetrain._integrity import IN_GRADIENTS

_RAISED = "alarm"
_LOOK_EVERY = 0.5  # seconds; a blocking wait would lock the store for the whole process
_GRACE = 1.5  # seconds for the others to finish a step that does not depend on the faulty rank
_PATIENCE = timedelta(seconds=60)  # for a rank that is busy outside any collective
_BROKEN_CONNECTION = ("gloo/transport", "pair closure")


class Alarm:
    """Findings go through the store, where a thread on each rank watches for them.

    If the ranks do not meet soon after, some are stuck in a collective that will never
    complete. The watchers then sever the user's groups, which makes those raise.
    """

    def __init__(self, link: Link) -> None:
        self._link = link
        self._heard: dict[int, Finding] = {}
        self._has_severed = False
        self._over = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="livetrain-alarm", daemon=True)

    def arm(self) -> None:
        self._watcher.start()

    def disarm(self) -> None:
        self._over.set()
        if self._watcher.is_alive():
            self._watcher.join()

    def is_collateral(self, error: BaseException) -> bool:
        """Whether an exception says no more than that another rank has failed or gone."""
        if self._has_severed or isinstance(error, PeerLost | dist.DistError):
            return True
        return isinstance(error, RuntimeError) and any(w in str(error) for w in _BROKEN_CONNECTION)

    def sound(self, finding: Finding) -> None:
        """Tell the others, and block until they have all noticed or are given up."""
        link = self._link
        finding = replace(finding, message=f"On rank {link.rank}: {finding.message}")
        self._heard[link.rank] = finding
        with suppress(dist.DistError):  # the store may have died with its process
            link.store.set(f"fault/{link.rank}", pickle.dumps(finding))  # type: ignore[arg-type]
            link.store.set(_RAISED, "")
        try:
            link.meet(FAULT, timeout=_PATIENCE)
        except PeerLost:
            self._sever()

    def findings(self) -> list[Finding]:
        """Stand down, and return the ranks' faults with the likeliest cause first."""
        self.disarm()
        with suppress(dist.DistError):
            self._listen()
        heard = [finding for _, finding in sorted(self._heard.items())]
        causes = [finding for finding in heard if finding.code != "rank-lost"]
        # The all-reduce hands one rank's NaN to all, but only that rank can say where it arose.
        causes.sort(key=lambda finding: (IN_GRADIENTS in finding.message, -len(finding.sites)))
        return causes or heard[:1] or [rank_lost("its finding was lost with the store")]

    def _watch(self) -> None:
        with suppress(dist.DistError):  # no store is an alarm too
            while not self._over.wait(_LOOK_EVERY):
                if self._link.store.check([_RAISED]):
                    self._listen()  # now, while the store is sure to be there
                    break
        if not self._over.wait(_GRACE):
            self._sever()

    def _listen(self) -> None:
        store = self._link.store
        for rank in range(self._link.size):
            if rank not in self._heard and store.check([key := f"fault/{rank}"]):
                self._heard[rank] = pickle.loads(store.get(key))

    def _sever(self) -> None:
        self._has_severed = True
        for group in list(dist.distributed_c10d._world.pg_map):
            sever(group)


def rank_lost(reason: object) -> Finding:
    """Say that another rank has died, hangs or cannot be reached."""
    return Finding(
        code="rank-lost",
        severity=Severity.ERROR,
        message=f"Another rank no longer answers: {reason}",
        hint="Read the other ranks' output: one was killed, ran out of memory, or skipped a "
        "collective. Start the job again with resume=True to go on from the last checkpoint.",
    )
