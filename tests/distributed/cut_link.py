"""One of two ranks, each in its own network namespace. Rank 0 cuts their link after an epoch."""

import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch.distributed as dist
from helpers import PATIENCE, calling_at, codes, until_state
from scenarios import RANK, on_rank, pausing_task
from sharded_scenarios import task

import livetrain as lt
from livetrain._engine.distributed import faults

is_paused = sys.argv[1] == "paused"
setattr(faults, "SILENCE" if is_paused else "_SILENCE_IN_TRAINING", timedelta(seconds=5))
dist.init_process_group("gloo", "tcp://192.0.2.1:29500", rank=RANK, world_size=2)


def cut():
    worker.snapshot().state_dict()  # which waits until both have saved
    subprocess.run(["ip", "link", "set", "near", "down"], check=True)


if is_paused:
    worker = pausing_task(task, 0, run_dir="run")
else:
    own = task()
    worker = lt.TrainingWorker(
        calling_at(own, own.epoch_length + 2, on_rank(0, cut)), 3, run_dir="run"
    )
with worker:
    worker.start()
    if RANK == 0 and is_paused:
        until_state(worker, "paused")
        cut()
    with pytest.raises(lt.TrainingFailed):
        worker.wait(PATIENCE)
Path(f"rank-{RANK}").write_text(" ".join(codes(worker)))  # in one pipe, the ranks' words would mix
