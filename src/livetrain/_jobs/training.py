"""Making a recipe's run: a new one, or one that goes on."""

import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from time import monotonic
from typing import Any

import livetrain as lt
from livetrain._control import EpochResult
from livetrain._datasets.examples import Example
from livetrain._io.classes import LabelClass
from livetrain._jobs.data import TrainingData
from livetrain._jobs.models import TrainedModel
from livetrain.recipes import TaskSettings, describe_device, why_no_gpu

TAKES_STROKES = "takes_strokes"  # in a run's settings
_FIRST_VALIDATION = "first_validation"  # so is the digest of its held-out labels at the start
MAX_THREADS = 4  # the networks are too small to keep more of them busy


class Trainer:
    """A recipe's worker, not yet started. Making one blocks.

    ``resumed`` is the run in ``folder`` that is to go on. ``classes`` are recorded for the
    run's model; by default it keeps those that it has. ``takes_strokes`` tells docks in other
    processes that they may paint into the folder. ``options`` are the worker's.

    Attributes
    ----------
    new_labels : list of int
        What the examples add to the model that is resumed or fine-tuned.
    device, gpu_note : str
        Where it trains, in words; and why that is not a GPU, if the machine has one.
    """

    def __init__(
        self,
        data: TrainingData,
        folder: Path | None,
        epochs: int | None,
        *,
        device: str | None = None,
        rank: "lt.Rank | None" = None,
        resumed: "lt.Run | None" = None,
        classes: Sequence[LabelClass] = (),
        settings: Mapping[str, Any] | None = None,
        takes_strokes: bool = False,
        **options: Any,
    ) -> None:
        self.config = config = data.config
        self._recipe = recipe = config.learner
        model = start_from = None
        classes = classes or data.classes
        if resumed and resumed.checkpoints:
            model = recipe.load_model(resumed.snapshot(resumed.checkpoints[-1]).state_dict())
        elif config.start_from:
            original = TrainedModel.open(config.start_from, network=config.network)
            start_from, classes = original.model, classes or original.classes
        if classes:
            settings = {**(settings or {}), "classes": [asdict(each) for each in classes]}
        if takes_strokes or (resumed and TAKES_STROKES in resumed.settings):
            settings = {**(settings or {}), TAKES_STROKES: takes_strokes}
        task = recipe.make_task(
            data.training,
            TaskSettings(
                validation=data.validation,
                size=config.size,
                seed=config.seed,
                device=device,
                rank=rank,
                start_from=start_from,
                resumed=model,
            ),
        )
        # While the held-out files are missing, the later epochs must still be able to win.
        best = recipe.best if task.validate else ("loss", "min") if config.validation else None
        if task.validate:
            digest = data.validation_digest
            first = resumed.settings.get(_FIRST_VALIDATION, digest) if resumed else digest
            settings = {**(settings or {}), _FIRST_VALIDATION: first}
            task.rated_by = digest * (digest != first)
        found = next(task.model.parameters()).device
        self.device, self.gpu_note = describe_device(found), "" if device else why_no_gpu()
        earlier = start_from if model is None else model
        self.new_labels = [] if earlier is None else recipe.new_labels(earlier, data.training)
        self.clock = task.state["clock"] = TrainingClock(config.seconds or math.inf)
        self.worker = worker = lt.TrainingWorker(
            task,
            epochs,
            run_dir=folder,
            resume=resumed is not None,
            best=best,
            distributed=rank is not None and rank.size > 1,
            settings={**(settings or {}), **config.as_settings()},
            **options,
        )
        self.clock.stop_in_time(worker, task)
        if threads := config.threads:
            worker.submit(lambda: use_threads_here(threads))

    def describe(self) -> str:
        return self._recipe.describe(self.worker.task.model)

    def set_examples(self, examples: Sequence[Example]) -> list[int]:
        """Train on these from the next step on, and return the labels that are new. Blocks."""
        task: Any = self.worker.task
        new = self._recipe.new_labels(task.model, examples)
        self._recipe.set_examples(task, examples)
        self.worker.data_changed()
        self.worker.history.mark(self.worker.status.step, "strokes")
        return new


class TrainingClock:
    """Adds up the training time, and ends the run with the last epoch that fits the budget."""

    def __init__(self, budget: float) -> None:
        self.spent, self.budget = 0.0, budget

    def stop_in_time(self, worker: "lt.TrainingWorker", task: "lt.Task") -> None:
        recipes_own = task.on_epoch

        def stop_if_spent(epochs: int) -> None:
            if epochs and self.spent + self.spent / epochs > self.budget:
                worker.stop()

        def on_epoch(result: EpochResult) -> None:
            began = monotonic()
            if recipes_own:
                recipes_own(result)
            self.spent += result.seconds + monotonic() - began
            stop_if_spent(result.epoch)

        task.on_epoch = on_epoch
        worker.submit(lambda: stop_if_spent(worker.status.epoch))

    def state_dict(self) -> dict[str, float]:
        return {"spent": self.spent}

    def load_state_dict(self, state: dict[str, float]) -> None:
        self.spent = state["spent"]


def use_threads_here(threads: int) -> None:
    """Limit torch's threads for the calling thread alone."""
    import torch

    default = torch.get_num_threads()
    if default != threads:
        torch.set_num_threads(threads)
        # That also set the default for later threads, which belong to other plugins: set it back.
        reset = threading.Thread(target=torch.set_num_threads, args=(default,))
        reset.start()
        reset.join()
