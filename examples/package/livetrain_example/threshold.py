"""The smallest recipe."""

from contextlib import contextmanager

import torch

import livetrain as lt
from livetrain.recipes import Recipe


class Threshold(Recipe):
    def make_task(self, examples, settings):
        model = settings.resumed or torch.nn.Linear(1, 1)
        optimizer = torch.optim.Adam(model.parameters(), 0.5)
        loss = torch.nn.BCEWithLogitsLoss()
        return lt.Task.supervised(model, optimizer, self._batches(examples), loss)

    def set_examples(self, task, examples):
        task.data[:] = self._batches(examples)

    def load_model(self, weights):
        model = torch.nn.Linear(1, 1, device="meta")
        model.load_state_dict(weights, assign=True)
        return model.eval()

    @contextmanager
    def predict(self, model, image, settings):
        pixels = torch.tensor(image.read(settings.region)[0]).float()
        yield (model(pixels[..., None])[..., 0] > 0).byte().numpy() + 1

    def _batches(self, examples):
        labels = torch.cat([torch.tensor(each.read_labels()).flatten() for each in examples])
        pixels = torch.cat([torch.tensor(each.read_image()[0]).flatten() for each in examples])
        return [(pixels[labels > 0, None].float(), (labels[labels > 0, None] > 1).float())] * 20
