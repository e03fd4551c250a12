"""A denoiser's existing loop in napari, previewed inside a rectangle that you can drag."""

import napari
import numpy as np
import torch
from skimage import data
from torch import nn

import livetrain as lt
from livetrain.plugin import attach


def open_in(viewer, epochs=200):
    clean = torch.from_numpy(data.camera() / np.float32(255))[None, None]
    noisy = clean + 0.15 * torch.randn_like(clean)
    model = nn.Sequential(nn.Conv2d(1, 16, 5, padding=2), nn.ReLU(), nn.Conv2d(16, 1, 5, padding=2))
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)

    def train(run):
        for _epoch in range(run.epoch, epochs):
            for top, left in torch.randint(512 - 64, (100, 2)).tolist():
                window = ..., slice(top, top + 64), slice(left, left + 64)
                optimizer.zero_grad()
                loss = nn.functional.mse_loss(model(noisy[window]), clean[window])
                loss.backward()
                optimizer.step()
                run.end_step(loss=loss)
            run.end_epoch()  # where a thread_worker would yield

    image = viewer.add_image(noisy[0, 0].numpy(), name="noisy")
    region = viewer.add_shapes([[80, 160], [280, 360]], face_color="transparent", edge_color="gold")
    region.mode = "select"
    worker = lt.TrainingWorker.from_loop(train, model, optimizer)
    attach(viewer, worker, image=image, region=region, output="image")
    worker.start()
    return worker


if __name__ == "__main__":
    with open_in(napari.Viewer()):
        napari.run()
