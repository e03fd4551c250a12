"""A script's run: its guard, and the worker's parts behind that."""

import os
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch.distributed as dist
from torch import nn
from torch.optim import Optimizer

from livetrain._control import (
    BadInput,
    Finding,
    FindingLog,
    Severity,
    Status,
    logs_of_script,
    reporting_findings,
)
from livetrain._engine.checkpoints.store import KEEP
from livetrain._engine.logger_feed import Logger
from livetrain._engine.options import Options
from livetrain._engine.runner import Runner
from livetrain._engine.scripts.loop import ScriptLoop, ScriptStopped, ScriptTask
from livetrain._engine.scripts.samples import FixedSamples
from livetrain._integrity import (
    PREVIEW_THREAD,
    Follower,
    ModelGroup,
    ScriptGuard,
    sharded_modules,
)

_OTHER_RANKS = (
    "The script trains in several processes, and livetrain is not in all of them, or they use no "
    "DDP or fully_shard. They would drift apart. Start it with `torchrun -m livetrain run`."
)


class ScriptRun(Follower):
    """Follows the script of this process from now until `finish`.

    ``announce`` gets each new finding, and ``on_start`` is called once the folder is there.
    """

    def __init__(
        self,
        folder: Path,
        settings: Mapping[str, Any],
        announce: Callable[[Finding], object],
        on_start: Callable[[], object],
        *,
        pauses_on_fault: bool,
        previews: bool,
        save_samples: bool,
        loggers: Sequence[Logger],
        ignore: Collection[str],
        trace: bool,
        trace_option: str,
        epoch_steps: int | None,
    ) -> None:
        self._options = partial(
            Options,
            settings=settings,
            loggers=loggers,
            ignore=ignore,
            keep=KEEP,
            save_samples=save_samples,
            **dict.fromkeys(("epochs", "best", "preview_device")),
            guard="trace" if trace else "on",
            on_fault="fail",
            resume=False,
            defer_lock=False,
            snapshot_every=None,  # nothing in this process looks at them
            checkpoint_every=600,
        )
        self._folder, self._on_start, self._pauses_on_fault = folder, on_start, pauses_on_fault
        self._is_first_rank = os.environ.get("RANK", "0") == "0"
        self._previews = previews and self._is_first_rank
        self._samples: FixedSamples | None = None
        self._own_names: set[str] = set()  # of the curves that the script logs itself
        self._runner: Runner | None = None
        self._process = os.getpid()
        log = FindingLog(lambda: (0, 0), announce, ignore)
        log.listen(self._on_finding)
        self.guard = ScriptGuard(
            log, None, self, trace=trace, trace_option=trace_option, epoch_steps=epoch_steps
        )
        if os.environ.get("WORLD_SIZE", "1") == "1":  # ranks can meet only in the script's group
            self._start(is_distributed=False)
        logs_of_script.append(self._log)
        self.guard.start()

    def finish(self, error: BaseException | None, *, is_complete: bool) -> Status | None:
        """Block until all is saved. Return the last status, unless this rank has no folder."""
        with suppress(ScriptStopped, KeyboardInterrupt):
            self.guard.finish(error, is_complete=is_complete)
        logs_of_script.remove(self._log)
        if not self._runner:
            return None
        self._loop.end(error, is_complete=is_complete)
        status = self._runner.join(None)
        self._runner.close()
        return status if self._is_first_rank else None

    def take_up(
        self, models: list[nn.Module], optimizers: list[Optimizer], is_distributed: bool
    ) -> None:
        is_sharded = any(map(sharded_modules, models))
        self._previews &= not is_sharded  # they need the whole model
        if not self._runner:
            is_distributed = is_distributed and dist.get_world_size() > 1
            self._start(is_distributed=is_distributed, is_sharded=is_sharded)
        assert self._runner
        if _has_other_ranks() and self._runner.is_alone:
            self._loop.cannot_rewind = self._loop.cannot_set_rate = _OTHER_RANKS
        group = ModelGroup()
        for model in models:
            group.add(model)
        named = {str(number): each for number, each in enumerate(optimizers)}
        self._loop.set_parts(models[0] if len(models) == 1 else group, named)

    def before_update(self, optimizer: Optimizer) -> None:
        if self._runner:
            self._runner.state.rates.carry_over(optimizer)

    def end_step(self, losses: Mapping[str, float]) -> None:
        assert self._runner
        if self._previews and (guard := self.guard.followed) and guard.progress.first_step:
            self._samples = FixedSamples.choose(guard.progress.first_step, self._runner.task.model)
        with reporting_findings(self.guard.log):
            self._loop.end_step(self._not_logged(losses))

    def add_losses(self, losses: Mapping[str, float]) -> None:
        self._loop.add_values(self._not_logged(losses))

    def add_scores(self, scores: Mapping[str, float]) -> None:
        if self._runner:
            curves = {name: f"val/{name}" for name in scores}
            free = (n for n, x in curves.items() if not (x in self._own_names or self._has_now(x)))
            self._loop.add_scores({name: scores[name] for name in free})

    def end_epoch(self) -> None:
        self._loop.end_epoch(self._preview_samples)

    def on_fault(self, finding: Finding) -> None:
        """Park at the end of this step, which then changes no weight."""
        if not (self._pauses_on_fault and self._runner and self._loop.has_begun):
            return
        if finding.code == "non-finite":
            for optimizer in self._runner.task.optimizers.values():
                optimizer.zero_grad()
        if self._is_first_rank:  # only its pauses can be ended through the folder
            self._loop.after_fault = True
            self._runner.barrier.request_pause("step")

    @property
    def _loop(self) -> ScriptLoop:
        assert self._runner
        return cast(ScriptLoop, self._runner.loop)

    def _start(self, *, is_distributed: bool, is_sharded: bool = False) -> None:
        task = ScriptTask(ModelGroup())
        folder = self._folder if self._is_first_rank or is_distributed else None
        options = self._options(run_dir=folder, distributed=is_distributed)
        self._runner = runner = Runner(
            task, partial(ScriptLoop, task), options, self.guard, is_sharded=is_sharded
        )
        runner.start(None)
        if self._is_first_rank:
            self._on_start()

    def _on_finding(self, finding: Finding) -> None:
        if finding.code == "diverging" and finding.severity is Severity.WARNING:
            self.on_fault(finding)

    def _preview_samples(self) -> None:
        if (runner := self._runner) and self._samples:
            sheet = self._samples.draw(runner.previewer, runner.state.snapshots.latest)
            if sheet is not None:
                runner.recorder.add_media(runner.barrier.status.step, {"samples": sheet})

    def _not_logged(self, values: Mapping[str, float]) -> dict[str, float]:
        return {name: value for name, value in values.items() if name not in self._own_names}

    def _has_now(self, name: str) -> bool:
        """Whether a curve has a point at this very step."""
        assert self._runner
        last_steps, _ = self._runner.history.arrays(name, -1)
        return last_steps.tolist() == [self._runner.barrier.status.step]

    def _log(self, given: Mapping[str, Any]) -> None:
        runner = self._runner
        is_elsewhere = (
            os.getpid() != self._process or threading.current_thread().name == PREVIEW_THREAD
        )
        if not runner or is_elsewhere:
            return
        try:
            numbers, media = runner.recorder.sorted_out(given)
        except BadInput as error:  # the script must end as it would with no run
            self.guard.log.report(_refused(error))
            return
        is_first = numbers.keys() - self._own_names
        self._own_names |= numbers.keys()
        if self.guard.is_in_step_here:
            runner.recorder.hold(numbers, media)
            return
        runner.recorder.add_media(runner.barrier.status.step, media)
        self._loop.add_values(
            {n: x for n, x in numbers.items() if not (n in is_first and self._has_now(n))}
        )


def _has_other_ranks() -> bool:
    return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1


def _refused(error: BadInput) -> Finding:
    return Finding(
        code="logger-failed",
        severity=Severity.WARNING,
        message=f"{error} That call has logged nothing.",
        hint="Change that call of livetrain.log. Training is not affected.",
    )
