"""Parking all ranks at one boundary, for as long as any of them wants it."""

from collections.abc import Callable
from typing import NamedTuple

from livetrain._control import Barrier, Boundary, State
from livetrain._engine.distributed.channel import ControlChannel

# A parked rank cannot wait for its own barrier and for the others at once, so it alternates.
_POLL_SECONDS = 0.02


class Decision(NamedTuple):
    """What the ranks agreed on at a boundary."""

    has_parked: bool
    stops: bool


class _Votes(NamedTuple):
    mine: bool
    others: bool
    stop: bool

    @property
    def park(self) -> bool:
        return (self.mine or self.others) and not self.stop


def park_together(
    channel: ControlChannel, barrier: Barrier, boundary: Boundary, get_ready: Callable[[], None]
) -> Decision:
    """Block while any rank wants a pause here. ``get_ready`` is called before one.

    However it ends, no other thread has a hold by then.
    """

    def vote(wants_pause: bool) -> _Votes:
        wishes = channel.exchange("a pause", (wants_pause, barrier.is_stopping))
        others = any(wish for rank, (wish, _) in enumerate(wishes) if rank != channel.rank)
        return _Votes(wants_pause, others, any(stop for _, stop in wishes))

    def is_paused() -> bool:
        return barrier.status.state is State.PAUSED

    votes = vote(barrier.is_wanted_at(boundary))
    if not votes.park:
        if votes.stop:
            barrier.stop()
        return Decision(has_parked=False, stops=votes.stop)

    get_ready()
    is_new, stops = True, True
    try:
        while votes.park:
            if not votes.others:
                barrier.withdraw_for_peers()
            follows = votes.others and barrier.request_for_peers(boundary)
            # Once released, a new request of this rank is for the next boundary, as ever.
            if is_new or follows or is_paused():
                while job := barrier.park(boundary, _POLL_SECONDS):
                    job()
            is_new = False
            votes = vote(barrier.is_kept_by_own_request)
            if not votes.park and not votes.stop:
                # Since it voted, this rank may have granted a pause: it was parked, after all.
                barrier.withdraw_for_peers()
                votes = vote(is_paused())
        stops = votes.stop
    finally:
        if stops:
            barrier.stop()
            barrier.withdraw_for_peers()
            barrier.park(boundary)  # when stopping, this only waits out a hold
    return Decision(has_parked=True, stops=stops)
