"""Memory and time of `livetrain predict` on 20,000 x 20,000 pixels, and on a tenth of that."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tifffile
from scipy import ndimage

SIDES = (64, 6325, 20_000)  # the first measures the start of the process


def livetrain(*arguments):
    """Return a command's seconds and its peak memory in GB."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "livetrain", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - began, usage.ru_maxrss / 1e6


def cells(side=512):
    rng = np.random.default_rng(0)
    seeds, _ = ndimage.label(rng.random((side, side)) < 1e-3)
    distance, nearest = ndimage.distance_transform_edt(seeds == 0, return_indices=True)
    masks = (seeds[*nearest] * (distance < 9)).astype(np.uint16)
    return ((masks > 0) * (900 - 5 * distance**2) + rng.normal(500, 60, masks.shape)).astype(
        "u2"
    ), masks


def main(folder):
    image, masks = cells()
    for name, pixels in {"image": image, "instance": masks, "semantic": masks > 0}.items():
        tifffile.imwrite(folder / f"{name}.tif", pixels)
    for side in SIDES:
        tiles = (image for _ in range((-(-side // 512)) ** 2))
        options = {"shape": (side, side), "dtype": "u2", "tile": image.shape, "compression": "zstd"}
        tifffile.imwrite(folder / f"{side}.tif", tiles, **options)
    for task in ("semantic", "instance"):
        files, run = (folder / "image.tif", folder / f"{task}.tif"), folder / task
        livetrain("train", *files, "--run", run, "--task", task, "--epochs", 3)
        (start, _), (small, _), (large, memory) = (
            livetrain("predict", run, folder / f"{side}.tif", "--out", folder / "out")
            for side in SIDES
        )
        ratio = (large - start) / (small - start)
        print(
            f"{task}: {memory:.2f} GB and {large:.0f} s; {ratio:.1f} times as long as a tenth",
            flush=True,
        )


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary))
