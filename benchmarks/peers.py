"""What people use today, with settings that are fair to each. A fit returns a predict function."""

import time
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from scipy import ndimage
from skimage import feature, filters, morphology, segmentation
from torch import nn
from torch.nn import functional as F


def otsu(image):
    smooth = filters.gaussian(image, 1, preserve_range=True)
    return smooth > filters.threshold_otsu(smooth)


def otsu_watershed(image):
    inside = morphology.remove_small_objects(ndimage.binary_fill_holes(otsu(image)), max_size=20)
    depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(inside), 1)
    seeds, _ = ndimage.label(morphology.h_maxima(depth, 1) & inside, np.ones((3, 3)))
    return segmentation.watershed(-depth, seeds, mask=inside)


def fit_forest(pairs):
    """A random forest on 24 multiscale features of each channel, as ilastik works."""
    from sklearn.ensemble import RandomForestClassifier

    def features(image):
        low, high = np.percentile(image, (1, 99.8))
        measure = partial(feature.multiscale_basic_features, sigma_min=0.5, sigma_max=16, workers=1)
        found = measure((np.atleast_3d(image) - low) / (high - low), channel_axis=-1)
        return found.reshape(-1, found.shape[-1])

    x = np.concatenate([features(image)[strokes.ravel() > 0] for image, strokes in pairs])
    y = np.concatenate([strokes[strokes > 0] for _, strokes in pairs])
    forest = RandomForestClassifier(50, max_depth=10, random_state=0).fit(x, y)
    return lambda image: forest.predict(features(image)).reshape(image.shape[:2])


def fit_cellpose(pairs, seconds):
    """Cellpose 3's network from scratch, with its own targets and loss, on 64 x 64 crops."""
    from cellpose import dynamics, models, transforms

    def planes(image, masks):
        flows = dynamics.labels_to_flows([masks.astype(int)], device=torch.device("cpu"))[0][1:]
        return torch.from_numpy(
            np.stack([transforms.normalize99(image), 0 * image, *flows])
        ).float()

    prepared, rng = [planes(*pair) for pair in pairs], np.random.default_rng(0)
    cellpose = models.CellposeModel(pretrained_model=False)
    cellpose.mkldnn = cellpose.net.mkldnn = False
    optimizer = torch.optim.AdamW(cellpose.net.train().parameters(), 2e-3)

    def crop():
        planes = prepared[rng.integers(len(prepared))]
        inside = planes[2].nonzero()
        y, x = np.clip(
            inside[rng.integers(len(inside))].numpy() - 32, 0, np.array(planes.shape[1:]) - 64
        )
        return planes[:, y : y + 64, x : x + 64]

    began = time.perf_counter()
    while (used := (time.perf_counter() - began) / seconds) < 1:
        optimizer.param_groups[0]["lr"] = 2e-3 * (1 - used)
        batch = torch.stack([crop() for _ in range(4)])
        output = cellpose.net(batch[:, :2])[0]
        loss = F.mse_loss(output[:, :2], 5 * batch[:, 3:]) / 2
        loss += F.binary_cross_entropy_with_logits(output[:, 2], (batch[:, 2] > 0.5).float())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    options = {"channels": [0, 0], "diameter": cellpose.diam_mean, "flow_threshold": 0}
    return lambda image: cellpose.eval(image, tile=False, **options)[0]


class PlainUNet(nn.Module):
    """The textbook network."""

    def __init__(self, widths=(16, 32, 64, 128), classes=3):
        super().__init__()

        def block(a, b):
            pairs = (
                (nn.Conv2d(n, b, 3, padding=1, bias=False), nn.BatchNorm2d(b), nn.ReLU())
                for n in (a, b)
            )
            return nn.Sequential(*(layer for pair in pairs for layer in pair))

        upward = list(pairwise(widths[::-1]))
        self.down = nn.ModuleList(block(a, b) for a, b in pairwise((1, *widths)))
        self.widen = nn.ModuleList(nn.ConvTranspose2d(a, b, 2, 2) for a, b in upward)
        self.up = nn.ModuleList(block(2 * b, b) for _, b in upward)
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, x):
        skips = []
        for block in self.down:
            skips.append(x := block(F.max_pool2d(x, 2) if skips else x))
        for widen, block, skip in zip(self.widen, self.up, skips[-2::-1], strict=True):
            x = block(torch.cat([widen(x), skip], dim=1))
        return self.head(x)
