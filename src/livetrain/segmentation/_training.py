"""Starting, resuming and correcting a run of the recipe, for the dock and the commands alike."""

import math
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, cast

from livetrain import EpochResult, Run, Task, TrainingWorker
from livetrain._imaging import Example, classes_of, with_channels
from livetrain.segmentation._network import Segmenter
from livetrain.segmentation._recipe import add_classes, make_task, task_for
from livetrain.segmentation._sampling import Patches
from livetrain.segmentation._saved import Recipe, load_model, model_of

MOST_THREADS = 4  # the network is too small to keep more of them busy


def open_worker(
    recipe: Recipe,
    examples: Sequence[Example],
    run_dir: Path | None,
    *,
    epochs: int | None,
    device: str | None = None,
    resumed: Run | None = None,
    on_fault: Literal["fail", "pause"] = "fail",
    settings: Mapping[str, Any] | None = None,
) -> TrainingWorker:
    """Return a worker, not yet started, for a new run or for one that is ``resumed``."""
    held_out = [example for example in examples if Path(example.name).name in recipe.validation]
    training = [example for example in examples if example not in held_out]
    options: dict[str, Any] = {"sparse": recipe.sparse, "seed": recipe.seed, "device": device}
    if resumed and resumed.checkpoints:
        # With the checkpoint's classes, so that it fits; `teach` adds any that are new.
        task = task_for(model_of(resumed, resumed.checkpoints[-1]), training, held_out, **options)
    else:
        start_from = load_model(recipe.start_from) if recipe.start_from else None
        task = make_task(training, validation=held_out, start_from=start_from, **options)
    classes_of(training, sparse=recipe.sparse)  # refuse bad labels before the folder is locked
    clock = task.state["clock"] = _Clock(recipe.seconds or math.inf)
    worker = TrainingWorker(
        task,
        epochs,
        on_fault=on_fault,
        run_dir=run_dir,
        resume=resumed is not None,
        best=("val/iou", "max") if held_out else None,
        settings={**(settings or {}), **recipe.as_settings()},
    )
    clock.stops(worker)
    teach(worker, training)
    return worker


def teach(worker: TrainingWorker, examples: Sequence[Example]) -> list[int]:
    """Train on these examples from the next step on; return the classes that are new.

    Any thread but the GUI's: it reads the labels through.
    """
    task = worker.task
    patches, model = cast(Patches, task.data), cast(Segmenter, task.model)
    classes = classes_of(examples, sparse=patches.sparse)
    for example in examples:
        with_channels(example.image, model.channels, example.name)
        example.anchors, example.normaliser  # noqa: B018  Here, and not on the training thread.
    if new := [value for value in classes if value not in patches.classes]:
        worker.submit(partial(add_classes, task, new), edit=True)
    patches.examples = examples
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
