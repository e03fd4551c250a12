"""Starting, resuming and correcting a run of the recipe, for the dock and the commands alike."""

import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, cast

from livetrain import EpochResult, Rank, Run, Task, TrainingWorker
from livetrain._imaging.examples import Example
from livetrain.segmentation._design import check_class_count, classes_of
from livetrain.segmentation._network import Segmenter
from livetrain.segmentation._recipe import check_fit, make_task, task_for
from livetrain.segmentation._sampling import Patches
from livetrain.segmentation._saved import Recipe, load_model, model_of


def open_worker(
    recipe: Recipe,
    training: Sequence[Example],
    validation: Sequence[Example],
    run_dir: Path | None,
    *,
    epochs: int | None,
    device: str | None = None,
    rank: Rank | None = None,
    resumed: Run | None = None,
    on_fault: Literal["fail", "pause"] = "fail",
    settings: Mapping[str, Any] | None = None,
) -> TrainingWorker:
    """Return a worker, not yet started, for a new run or for one that is ``resumed``."""
    if resumed and resumed.checkpoints:
        model = model_of(resumed, resumed.checkpoints[-1])
        new_classes(
            model, training, recipe.sparse
        )  # refuses bad labels before the folder is locked
        task = task_for(model, training, validation, seed=recipe.seed, device=device, rank=rank)
    else:
        task = make_task(
            training,
            kind=recipe.kind,
            sparse=recipe.sparse,
            size=recipe.size,
            seed=recipe.seed,
            device=device,
            rank=rank,
            validation=validation,
            start_from=load_model(recipe.start_from) if recipe.start_from else None,
        )
    clock = task.state["clock"] = _Clock(recipe.seconds or math.inf)
    by_loss = cast(Segmenter, task.model).design.learns_masks  # its IoU is blind to merged objects
    worker = TrainingWorker(
        task,
        epochs,
        on_fault=on_fault,
        run_dir=run_dir,
        resume=resumed is not None,
        best=("val/iou", "max") if task.validate and not by_loss else None,
        distributed=rank is not None and rank.size > 1,
        settings={**(settings or {}), **recipe.as_settings()},
    )
    clock.stops(worker)
    return worker


def teach(task: Task, examples: Sequence[Example]) -> list[int]:
    """Train on these examples from the next step on; return the classes that are new.

    Any one thread but the GUI's: it reads the examples that have changed.
    """
    model = cast(Segmenter, task.model)
    new = new_classes(model, examples, model.design.sparse)
    check_fit(model, examples)
    cast(Patches, task.data).teach(examples)
    return new


def new_classes(model: Segmenter, examples: Sequence[Example], sparse: bool) -> list[int]:
    """Return the classes by which a model's head is about to grow."""
    known = model.classes
    new = [v for v in classes_of(examples, model.design.kind, sparse) if v not in known]
    check_class_count(len(known) + len(new))
    return new


def seconds_trained(task: Task) -> float:
    """Return the time that a run's epochs have taken, over all its sittings."""
    return task.state["clock"].spent


class _Clock:
    """Counts training time, and ends the run with the last epoch that fits the budget."""

    def __init__(self, budget: float) -> None:
        self.spent = 0.0
        self._budget = budget
        self._mark = 0.0

    def stops(self, worker: TrainingWorker) -> None:
        def start() -> None:
            self._mark = time.monotonic()
            self._stop_if_spent(worker, worker.status.epoch)

        def on_epoch(result: EpochResult) -> None:
            began, self._mark = self._mark, time.monotonic()
            self.spent += self._mark - began
            self._stop_if_spent(worker, result.epoch)

        worker.task.on_epoch = on_epoch
        worker.submit(start)

    def _stop_if_spent(self, worker: TrainingWorker, epochs: int) -> None:
        if epochs and self.spent + self.spent / epochs > self._budget:
            worker.stop()

    def state_dict(self) -> dict[str, float]:
        return {"spent": self.spent}

    def load_state_dict(self, state: dict[str, float]) -> None:
        self.spent = state["spent"]
