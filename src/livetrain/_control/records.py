"""The frozen records that a worker hands out."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any


class State(StrEnum):
    """Where a worker is in its life."""

    IDLE = "idle"
    RUNNING = "running"
    PAUSING = "pausing"
    PAUSED = "paused"
    STOPPING = "stopping"
    FINISHED = "finished"


class Outcome(StrEnum):
    """Why a worker finished."""

    COMPLETED = "completed"
    STOPPED = "stopped"
    FAILED = "failed"


@dataclass(frozen=True, kw_only=True)
class Status:
    """A worker at one moment. ``epoch`` and ``step`` count what is complete."""

    state: State
    epoch: int
    step: int
    outcome: Outcome | None = None


@dataclass(frozen=True, kw_only=True)
class EpochResult:
    """A finished epoch: the mean of each step value, and the ``val/`` values."""

    epoch: int
    step: int
    metrics: Mapping[str, float]


@dataclass(frozen=True, kw_only=True)
class Preview:
    """What ``predict`` returned, and the snapshot that it ran on."""

    output: Any
    snapshot_id: int
    epoch: int
    step: int
