"""The demo with no window: it trains on the sample, and writes a picture."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from livetrain._cli.progress import train_with_progress
from livetrain._cli.signals import exiting_on_sigterm
from livetrain._control import BadInput, Preview, Series
from livetrain._datasets.examples import Example
from livetrain._io.outputs import check_replaceable, writing_output
from livetrain._io.sample import load_sample
from livetrain._runs.handles import LocalRun

_COLOURS = np.array([(0, 0, 0), (240, 228, 66), (0, 158, 115), (204, 40, 160)])
_GAP, _TITLE, _AXIS = 16, 36, 44


def write_picture(out: Path, epochs: int) -> None:
    if out.suffix.lower() != ".png" or out.is_dir() or not os.access(out.parent, os.W_OK):
        raise BadInput(f"Cannot write {out}. Give --out a .png file in a folder that is writable.")
    check_replaceable(out)
    from livetrain import TrainingWorker
    from livetrain.segmentation import make_task

    image, strokes = load_sample()
    example = Example.of(np.moveaxis(image, -1, 0), strokes)
    with TrainingWorker(make_task([example], sparse=True), epochs) as worker:
        train_with_progress(LocalRun(worker))
        preview = worker.preview(example.read_image()).result()
    with exiting_on_sigterm(), writing_output(out) as partial:
        _summary(image, strokes, preview, worker.history["loss"]).save(partial, "PNG")


def _summary(
    image: NDArray[np.uint8], strokes: NDArray[Any], preview: Preview, loss: Series
) -> Image.Image:
    """Put an RGB image with its strokes, its preview and the loss curve side by side."""
    height, width = strokes.shape
    panels = {
        "Image and strokes": _overlay(image, strokes, 1.0),
        f"Preview after {preview.epoch} epochs": _overlay(image, preview.output, 0.5),
        "Loss": _plot(loss, width, height),
    }
    picture = Image.new("RGB", (3 * (width + _GAP) + _GAP, _TITLE + height + _GAP), "white")
    draw = ImageDraw.Draw(picture)
    for index, (title, panel) in enumerate(panels.items()):
        left = _GAP + index * (width + _GAP)
        draw.text((left, 8), title, "black", ImageFont.load_default(18))
        picture.paste(panel, (left, _TITLE))
    return picture


def _overlay(image: NDArray[np.uint8], labels: NDArray[Any], opacity: float) -> Image.Image:
    alpha = opacity * (labels > 0)[..., np.newaxis]
    return Image.fromarray((image * (1 - alpha) + _COLOURS[labels] * alpha).astype(np.uint8))


def _plot(loss: Series, width: int, height: int) -> Image.Image:
    panel = Image.new("RGB", (width, height), "white")
    draw, font = ImageDraw.Draw(panel), ImageFont.load_default(14)
    left, top, right, bottom = _AXIS, 8, width - 1, height - _AXIS // 2
    draw.line([(left, top), (left, bottom), (right, bottom)], "grey")
    if loss:
        last, highest = loss.steps[-1], max(loss.values)
        x = left + (right - left) * np.array(loss.steps) / last
        y = bottom - (bottom - top) * np.array(loss.values) / highest
        draw.line(list(zip(x, y, strict=True)), "#0072B2")
        draw.text((left - 4, top), f"{highest:.2f}", "black", font, anchor="rm")
        draw.text((left - 4, bottom), "0", "black", font, anchor="rm")
        draw.text((right, bottom + 4), f"step {last}", "black", font, anchor="ra")
    return panel
