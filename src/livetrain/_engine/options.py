"""A worker's options, checked once."""

import math
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

import torch

from livetrain._control import BadInput, check_codes, main_loss
from livetrain._engine.logger_feed import Logger, check_loggers
from livetrain._runs.storage import Score

Best = tuple[str, Literal["min", "max"]]


@dataclass(frozen=True)
class Options:
    """How a worker runs its task. `TrainingWorker` documents them."""

    epochs: int | None
    guard: str
    on_fault: str
    best: Best | None
    keep: int
    run_dir: str | os.PathLike[str] | None
    resume: bool
    defer_lock: bool
    settings: Mapping[str, Any]
    distributed: bool | None
    snapshot_every: float | None
    checkpoint_every: float | None
    loggers: Sequence[Logger]
    ignore: Collection[str]
    preview_device: str | torch.device | None
    save_samples: bool

    def __post_init__(self) -> None:
        if self.epochs is not None and not is_count(self.epochs, 0):
            raise BadInput(f"epochs={self.epochs!r} must be a whole number, or None.")
        if self.guard not in ("on", "off", "trace"):
            raise BadInput(f"guard={self.guard!r} is unknown. Use 'on', 'off' or 'trace'.")
        if self.on_fault not in ("fail", "pause"):
            raise BadInput(f"on_fault={self.on_fault!r} is unknown. Use 'fail' or 'pause'.")
        if not is_count(self.keep, 3):
            raise BadInput(f"keep={self.keep!r} is too few checkpoints. Use 3 or more.")
        if not isinstance(self.distributed, bool | None):
            raise BadInput(f"distributed={self.distributed!r} is unknown. Use True, False or None.")
        for name in ("snapshot_every", "checkpoint_every"):
            if (every := getattr(self, name)) is not None and not _is_seconds(every):
                raise BadInput(f"{name}={every!r} must be a number of seconds, or None.")
        check_loggers(self.loggers)
        check_codes(self.ignore)
        try:
            torch.empty(0, device=self.preview_device or "cpu")
        except (AssertionError, ImportError, RuntimeError, TypeError):
            raise BadInput(
                f"preview_device={self.preview_device!r} cannot be used here. Use 'cpu', or None."
            ) from None
        match self.best:
            case None | [str(), "min" | "max"]:
                pass
            case _:
                raise BadInput(f"best={self.best!r} must be a pair such as ('val/iou', 'max').")

    def own_settings(self) -> dict[str, Any]:
        epochs = None if self.epochs is None else int(self.epochs)
        rules = {"guard": self.guard, "on_fault": self.on_fault, "best": self.best}
        return {"epochs": epochs, **rules, "keep": int(self.keep)}

    def as_settings(self) -> dict[str, Any]:
        """Return what the run folder records."""
        own = self.own_settings()
        if taken := [key for key in own if self.settings.get(key, own[key]) != own[key]]:
            raise BadInput(f"The worker records its own {taken} in settings. Use other names.")
        return {**self.settings, **own}

    def score(self, metrics: Mapping[str, float], logged: Iterable[str], size: int) -> Score | None:
        """Score an epoch. ``logged`` names all curves so far, and ``size`` counts the weights.

        The size is part of the rule: a model from before its head grew does not compete.
        """
        name, goal = self.best or (main_loss(logged), "min")
        value = metrics.get(name, math.nan)
        rule = f"{goal} {name}, {size} weights"
        return None if math.isnan(value) else Score(rule, value if goal == "min" else -value)


def _is_seconds(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and float(value) >= 0


def is_count(value: Any, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least
