"""What a worker takes above a bare loop: memory and disk in model sizes, and time.

    .venv/bin/python benchmarks/model_size.py [lora] [full] [--rounds N]

"lora" fine-tunes distilgpt2 with a LoRA adapter, and needs transformers and peft. "full" trains
all of a model of 25M weights with Adam. Each loop runs in a process of its own, and previews
once after each epoch. Memory is the peak resident size.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch import nn

import livetrain as lt

EPOCHS = {"lora": 7, "full": 14}


def lora_task():
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    base = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_kernels=False)
    model = get_peft_model(base, LoraConfig(r=8, target_modules=["c_attn"], fan_in_fan_out=True))
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-4)

    def step(tokens):
        optimizer.zero_grad()
        loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        return loss

    data = list(torch.randint(50_000, (8, 2, 32)))
    task = lt.Task(model.train(), optimizer, data, step, lambda m, x: m(input_ids=x).logits)
    return task, data[0][:1]


def full_task():
    model = nn.Sequential(*(nn.Linear(2048, 2048) for _ in range(6)))
    optimizer = torch.optim.Adam(model.parameters(), 1e-5)
    data = [(x, x) for x in torch.randn(8, 32, 2048)]
    task = lt.Task.supervised(model, optimizer, data, nn.MSELoss(), predict=lambda m, x: m(x))
    return task, data[0][0]


def bare_loop(task, sample, epochs, run_dir):
    for _ in range(epochs):
        for batch in task.data:
            task.step(batch)
        with torch.inference_mode():
            task.predict(task.model, sample)


def worker_loop(task, sample, epochs, run_dir):
    with lt.TrainingWorker(task, epochs, run_dir=run_dir) as worker:
        previews = []
        worker.events.epoch_finished.connect(lambda _: previews.append(worker.preview(sample)))
        worker.start()
        worker.wait()
        assert all(each.result().output.isfinite().all() for each in previews)
        assert not worker.findings


def measure(model, loop):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    task, sample = lora_task() if model == "lora" else full_task()
    with tempfile.TemporaryDirectory(dir=".") as folder:
        began = time.perf_counter()
        train = bare_loop if loop == "bare" else worker_loop
        train(task, sample, EPOCHS[model], folder if loop == "folder" else None)
        return {
            "seconds": time.perf_counter() - began,
            "memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
            "disk": sum(path.stat().st_size for path in Path(folder).rglob("*")),
            "size": sum(weight.nbytes for weight in task.model.parameters()),
        }


def in_own_process(model, loop):
    command = [sys.executable, __file__, model, "--only", loop]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def report(model, rounds):
    loops = ("bare", "folder", "no folder")
    results = [{loop: in_own_process(model, loop) for loop in loops} for _ in range(rounds)]
    size = results[0]["bare"]["size"]
    print(f"{model}: one model size is {size / 1e6:.0f} MB")
    for loop in loops[1:]:
        memory = max(each[loop]["memory"] - each["bare"]["memory"] for each in results) / size
        disk = max(each[loop]["disk"] for each in results) / size
        times = sorted(each[loop]["seconds"] / each["bare"]["seconds"] for each in results)
        print(
            f"{loop:10} memory +{memory:.2f} sizes, disk {disk:.2f} sizes, time "
            f"{statistics.median(times):.3f} ({times[0]:.3f} to {times[-1]:.3f})"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(EPOCHS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.only:
        print(json.dumps(measure(given.models[0], given.only)))
    else:
        for name in given.models:
            report(name, given.rounds)
