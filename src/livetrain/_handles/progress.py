"""Where in its epoch a run or a snapshot is."""

from livetrain._control import RunHandle


def steps_into_epoch(run: RunHandle, epoch: int, step: int) -> int | None:
    """Return how many steps come after the ``epoch`` complete ones, or None if that is unknown."""
    start = run.checkpoint_steps.get(epoch) if epoch else 0
    if start is not None and start <= step:
        return step - start
    length = run.status.steps_per_epoch
    return step - epoch * length if length and 0 <= step - epoch * length <= length else None
