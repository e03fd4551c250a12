"""What the faulty and the healthy programs are built from."""

from contextlib import nullcontext

import torch
from helpers import batches, mlp
from torch.nn import functional as F

import livetrain as lt


class Rig:
    """A model, an optimizer and data. A program is a function from a rig to a step."""

    def __init__(self):
        self.data, self.keywords, self.steps = batches(4), {}, 0
        self.use(mlp())

    def use(self, model, optimizer=None):
        self.model = model
        self.optimizer = optimizer or torch.optim.Adam(model.parameters(), 0.01)
        return model

    def loss(self, batch):
        return F.mse_loss(self.model(batch[0]), batch[1])

    def update(self, loss):
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss

    def task(self, program):
        step = program(self)

        def counted(batch):
            self.steps += 1
            return step(batch)

        return lt.Task(self.model, self.optimizer, self.data, counted, **self.keywords)


def as_script(program, *, epochs=3, watch=True, trace=False):
    """Run a program as a plain loop; return its task, its findings and its exception."""
    torch.manual_seed(0)
    task = Rig().task(program)
    context = lt.watch(task.model, trace=trace) if watch else nullcontext()
    try:
        with context:
            for _ in range(epochs):
                for batch in task.data:
                    task.step(batch)
                if task.on_epoch:
                    task.on_epoch(None)
    except Exception as error:
        return task, getattr(context, "findings", ()), error
    return task, getattr(context, "findings", ()), None


def registry():
    """Return a dict of programs, and a decorator that adds one with what to expect of it."""
    programs = {}

    def register(*expected, **options):
        def add(program):
            program.expected, program.options = expected, options
            programs[program.__name__] = program
            return program

        return add

    return programs, register
