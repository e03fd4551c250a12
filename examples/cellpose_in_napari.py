"""Fine-tune a Cellpose 3 network on ring-shaped cells, and watch its masks improve.

python cellpose_in_napari.py [CHECKPOINT]

With no checkpoint, one is first trained briefly on solid cells.
"""

import copy
import sys
import tempfile
from pathlib import Path

import napari
import numpy as np
import torch
from cellpose import dynamics, models, transforms
from scipy import ndimage
from torch.nn import functional as F

import livetrain as lt
from livetrain.plugin import attach

SIZE, CROP, STEPS = 128, 48, 8


def cells(seed, rings):
    """Return a noisy image, and the masks of its cells."""
    rng = np.random.default_rng(seed)
    grid = np.mgrid[12:SIZE:26, 12:SIZE:26].reshape(2, -1)
    centres = np.zeros((SIZE, SIZE), bool)
    centres[tuple(grid + rng.integers(-4, 5, grid.shape))] = True
    distance, nearest = ndimage.distance_transform_edt(~centres, return_indices=True)
    masks = ndimage.label(centres)[0][tuple(nearest)] * (distance < 9)
    image = abs(distance - 8) < 1.5 if rings else masks > 0
    return (image + rng.normal(0, 0.15, image.shape)).astype(np.float32), masks


class Crops:
    """Batches with Cellpose's own targets: the mask, and the two flows."""

    def __init__(self, image, masks):
        flows = dynamics.labels_to_flows([masks], device=torch.device("cpu"))[0][1:]
        channels = [transforms.normalize99(image), np.zeros_like(image)]
        self.planes = torch.from_numpy(np.stack([*channels, *flows])).float()

    def __iter__(self):
        for corners in torch.randint(SIZE - CROP, (STEPS, 4, 2)):
            crops = torch.stack([self.planes[:, y : y + CROP, x : x + CROP] for y, x in corners])
            yield crops[:, :2], crops[:, 2:]


def loss_fn(outputs, targets):
    flows, logits = outputs[0][:, :2], outputs[0][:, 2]
    inside = (targets[:, 0] > 0.5).float()
    return F.mse_loss(flows, 5 * targets[:, 1:]) / 2 + F.binary_cross_entropy_with_logits(
        logits, inside
    )


def load(checkpoint=False):
    cellpose = models.CellposeModel(pretrained_model=checkpoint and str(checkpoint))
    cellpose.mkldnn = cellpose.net.mkldnn = False  # that format cannot be trained
    return cellpose


def make_task(cellpose, image, masks, rate=2e-4):
    def predict(replica, crop):
        twin = copy.copy(cellpose)  # Cellpose's own eval(), but never on the live network
        twin.net = replica
        return twin.eval(crop, channels=[0, 0], diameter=cellpose.diam_mean)[0].astype(int)

    net = cellpose.net.train()
    optimizer = torch.optim.AdamW(net.parameters(), rate)
    return lt.Task.supervised(net, optimizer, Crops(image, masks), loss_fn, predict=predict)


def pretrain(checkpoint, epochs=3):
    cellpose = load()
    with lt.TrainingWorker(make_task(cellpose, *cells(0, rings=False), 1e-3), epochs) as worker:
        worker.start()
        worker.wait()
    cellpose.net.save_model(checkpoint)
    return checkpoint


def open_in(viewer, checkpoint, epochs=30):
    worker = lt.TrainingWorker(make_task(load(checkpoint), *cells(1, rings=True)), epochs)
    unseen = viewer.add_image(cells(2, rings=True)[0], name="cells")
    attach(viewer, worker, image=unseen, prepare=lambda crop: crop)
    return worker


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = sys.argv[1] if sys.argv[1:] else pretrain(Path(folder, "solid"))
        with open_in(napari.Viewer(), checkpoint) as worker:
            worker.start()
            napari.run()
