"""An existing fastai fit, with curves, the guard and a preview after each epoch."""

import torch
from fastai.vision.all import DataLoaders, Learner, MSELossFlat
from torch import nn

from livetrain.fastai import LiveCallback

rows = [(x, x.sum(0, keepdim=True)) for x in torch.randn(400, 4)]
loaders = DataLoaders.from_dsets(rows[:320], rows[320:], bs=16, num_workers=0)
learn = Learner(loaders, nn.Linear(4, 1), loss_func=MSELossFlat())
live = LiveCallback(learn.model)


def show(result):
    preview = live.worker.preview(torch.ones(1, 4)).result()
    print(f"epoch {preview.epoch}: 1 + 1 + 1 + 1 = {preview.output.item():.1f}")


live.worker.events.epoch_finished.connect(show)
with learn.no_bar(), learn.no_logging():
    learn.fit_one_cycle(10, 0.1, wd=0, cbs=live)
live.worker.wait()
