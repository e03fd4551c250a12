"""A callback that gives Lightning's ``Trainer.fit`` the barrier, previews, curves and guard."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from livetrain._control import BadInput
from livetrain._engine import FrameworkAdapter, TrainingWorker

__all__ = ["LiveCallback"]


class LiveCallback(Callback):
    """Makes ``Trainer.fit`` a `TrainingWorker`, whose training thread is the one that calls it.

    Parameters
    ----------
    module : LightningModule
        The one that will be fitted.
    **options
        ``predict``, ``replica``, ``guard``, ``run_dir``, ``best``, ``keep``, ``settings`` and
        ``loggers``, as for `TrainingWorker.from_loop`.
    """

    def __init__(self, module: LightningModule, **options: Any) -> None:
        self._adapter = FrameworkAdapter(module, options)

    @property
    def worker(self) -> TrainingWorker:
        """The worker of the coming or the latest fit. Any thread."""
        return self._adapter.worker

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Hand the calling thread to the worker."""
        if trainer.world_size > 1:
            raise BadInput(
                "LiveCallback trains on one device: pass devices=1 to the Trainer. For several, "
                "give a DistributedDataParallel model to a TrainingWorker."
            )
        limit = trainer.max_epochs
        epochs = limit - trainer.current_epoch if limit and limit > 0 else None
        configs = enumerate(trainer.lr_scheduler_configs)
        schedulers = {f"scheduler {index}": config.scheduler for index, config in configs}
        done = trainer.fit_loop.total_batch_idx + 1  # `global_step` counts optimizer steps
        if not self._adapter.begin_fit(
            pl_module, trainer.optimizers, epochs, schedulers, earlier_steps=done
        ):
            _stop(trainer)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        """End a step."""
        values = _metrics(trainer, on_step=True)
        if (loss := (outputs or {}).get("loss")) is not None:
            # Lightning has divided it by the number of batches that it accumulates.
            values["loss"] = loss * trainer.accumulate_grad_batches
        if not self._adapter.worker.reach("step", values):
            _stop(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Log a validation's metrics, wherever in the epoch it has come."""
        logged = _metrics(trainer, on_step=False)
        scores = {n.removeprefix("val_").removeprefix("val/"): x for n, x in logged.items()}
        self._adapter.worker.log_scores(scores)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """End an epoch."""
        if not self._adapter.worker.reach("epoch", {}):
            _stop(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Finish the worker."""
        self._adapter.worker.end_fit()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        """Explain a fault, and put the model back to its last checkpoint."""
        self._adapter.worker.end_fit(exception)


def _metrics(trainer: Trainer, *, on_step: bool) -> dict[str, Any]:
    """Return those of the loop that is running. ``callback_metrics`` mixes those of all loops."""
    results = (trainer._results or dict[str, Any]()).values()  # noqa: SLF001
    logged = (each.meta for each in results if not each.has_reset)
    names = {each.name for each in logged if (each.on_step if on_step else each.on_epoch)}
    table = trainer.callback_metrics.items()
    return {name: x for name, x in table if name.partition("/dataloader_idx_")[0] in names}


def _stop(trainer: Trainer) -> None:
    trainer.should_stop = True
    trainer.fit_loop.min_epochs = trainer.fit_loop.epoch_loop.min_steps = None  # they would veto it
