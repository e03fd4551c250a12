"""The frozen records that a worker hands out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Protocol


class State(StrEnum):
    """Where a worker is in its life."""

    IDLE = "idle"
    RUNNING = "running"
    PAUSING = "pausing"
    PAUSED = "paused"
    STOPPING = "stopping"
    FINISHED = "finished"


class Outcome(StrEnum):
    """Why a worker finished. Only another process can see one as ``dead``: it was killed."""

    COMPLETED = "completed"
    STOPPED = "stopped"
    FAILED = "failed"
    DEAD = "dead"


@dataclass(frozen=True, kw_only=True)
class Status:
    """A run at one moment. Two are equal if they agree in state, epoch, step and outcome.

    Attributes
    ----------
    epoch, step : int
        How many are complete.
    epochs, steps_per_epoch : int or None
        The totals, if they are known.
    learning_rates : tuple of float
        One for each parameter group of each optimizer, in order.
    after_fault : bool
        Whether a fault has put the run back to its last checkpoint, and it has not trained since.
        A script is only parked.
    rewinds_exactly : bool
        False for a script or a loop of the user's own: a rewind takes only the weights and the
        optimizers' state back, while its data and its learning rates go on.
    """

    state: State
    epoch: int
    step: int
    outcome: Outcome | None = None
    epochs: int | None = field(default=None, compare=False)
    steps_per_epoch: int | None = field(default=None, compare=False)
    learning_rates: tuple[float, ...] = field(default=(), compare=False)
    after_fault: bool = field(default=False, compare=False)
    rewinds_exactly: bool = field(default=True, compare=False)


@dataclass(frozen=True, kw_only=True)
class EpochResult:
    """A finished epoch: the mean of each step value, and the ``val/`` values.

    ``seconds`` is how long it trained, without pauses.
    """

    epoch: int
    step: int
    metrics: Mapping[str, float]
    seconds: float = field(default=0.0, compare=False)


@dataclass(frozen=True, kw_only=True)
class LayerFigures:
    """A layer at one step of its optimizer. None stands for what it does not have.

    Attributes
    ----------
    update_ratio : float or None
        The norm of that step's change, as a ratio to that of the weights.
    dead_share : float or None
        The share of its units that the next ReLU set to zero for the whole batch.
    note : str
        What is odd about it, if anything.
    """

    step: int
    weight_norm: float
    gradient_norm: float | None
    update_ratio: float | None
    dead_share: float | None
    note: str = ""


@dataclass(frozen=True, kw_only=True)
class Preview:
    """What ``predict`` returned, and the snapshot that it ran on."""

    output: Any
    snapshot_id: int
    epoch: int
    step: int


class AnySnapshot(Protocol):
    """A model's weights, from a worker or from the disk. The same weights are the same object."""

    @property
    def epoch(self) -> int: ...

    @property
    def step(self) -> int: ...

    def state_dict(self) -> dict[str, Any]: ...

    def __hash__(self) -> int: ...
