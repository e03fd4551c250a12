"""Two autoencoders, each with its own optimizer, that learn one code for two views of a thing."""

import torch
from torch import nn
from torch.nn import functional as F

import livetrain as lt


def make_task():
    widths = {"left": 6, "right": 9}
    model = nn.ModuleDict(
        {name: nn.Sequential(nn.Linear(n, 2), nn.Linear(2, n)) for name, n in widths.items()}
    )
    optimizers = {name: torch.optim.Adam(net.parameters(), 0.02) for name, net in model.items()}

    def step(views):
        codes = {name: net[0](views[name]) for name, net in model.items()}
        losses = {"coupling loss": F.mse_loss(*codes.values()).detach()}
        for name, other in (("left", "right"), ("right", "left")):
            own = losses[f"{name} loss"] = F.mse_loss(model[name][1](codes[name]), views[name])
            # Without detach(), this backward would pass through weights that have been stepped.
            coupling = F.mse_loss(codes[name], codes[other].detach())
            optimizers[name].zero_grad()
            (own + coupling).backward()
            optimizers[name].step()
        return losses

    def translate(replica, left):
        return replica["right"][1](replica["left"][0](left))

    mixing = {name: torch.randn(2, n) for name, n in widths.items()}
    data = [{name: z @ m for name, m in mixing.items()} for z in torch.randn(50, 32, 2)]
    return lt.Task(model, optimizers, data, step, predict=translate)


if __name__ == "__main__":
    with lt.TrainingWorker(make_task(), epochs=12) as worker:
        worker.start()
        worker.wait()
        print({name: series.values[-1] for name, series in worker.history.items()})
