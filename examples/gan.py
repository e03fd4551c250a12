"""A GAN as one task: two networks, two optimizers, and a curve for each loss."""

import torch
from torch import nn
from torch.nn import functional as F

import livetrain as lt


def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 32), nn.LeakyReLU(0.2), nn.Linear(32, outputs))


def make_task():
    """The generator learns to draw from a normal distribution around 3."""
    model = nn.ModuleDict({"generator": mlp(4, 1), "critic": mlp(1, 1)})
    generator, critic = model.values()
    optimizers = {
        name: torch.optim.Adam(net.parameters(), 2e-3, (0.5, 0.99)) for name, net in model.items()
    }

    def update(name, loss):
        optimizers[name].zero_grad()
        loss.backward()
        optimizers[name].step()
        return loss

    def step(real):
        fake = generator(torch.randn(len(real), 4))
        mistakes = F.softplus(-critic(real)) + F.softplus(critic(fake.detach()))
        return {
            "critic loss": update("critic", mistakes.mean()),
            # The critic runs again: its step has overwritten the weights of the pass above.
            "generator loss": update("generator", F.softplus(-critic(fake)).mean()),
        }

    data = list(3 + torch.randn(50, 64, 1))
    return lt.Task(model, optimizers, data, step, predict=lambda nets, z: nets["generator"](z))


if __name__ == "__main__":
    with lt.TrainingWorker(make_task(), epochs=12) as worker:
        worker.start()
        worker.wait()
        print("mean", worker.preview(torch.randn(1000, 4)).result().output.mean().item())
