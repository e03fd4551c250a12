"""``livetrain predict``, ``evaluate`` and ``export``."""

import json
from pathlib import Path

import typer

from livetrain import BadInput, load_run
from livetrain._cli.progress import counting, note
from livetrain._imaging.pairing import find_images
from livetrain.segmentation import _applying, _export
from livetrain.segmentation._data import open_pairs
from livetrain.segmentation._devices import choose_device
from livetrain.segmentation._network import Segmenter
from livetrain.segmentation._saved import Recipe, model_of


def predict(run: Path, images: Path, out: Path, axes: str | None, device: str | None) -> None:
    """Write one label TIFF for each image. A bad file is listed at the end."""
    files = find_images(images)
    model, recipe = _load(run, device)
    with counting("images", len(files)) as progress:
        problems, notes = _applying.predict_files(model, recipe, files, out, progress, axes)
    note(*notes)
    typer.echo(f"Wrote {len(files) - len(problems)} label images to {out}.")
    if problems:
        raise BadInput("\n".join([f"{len(problems)} images were left out.", *problems]))


def evaluate(
    run: Path, images: Path, labels: Path, axes: str | None, device: str | None, *, as_json: bool
) -> None:
    """Print each class's IoU, or AP and F1 for objects, as means over the images."""
    model, recipe = _load(run, device)
    found, notes = open_pairs(images, labels, recipe, axes)
    note(*notes)
    with counting("images", len(found)) as progress:
        scores, notes = _applying.evaluate(model, recipe, found, progress)
    note(*notes)
    if as_json:
        typer.echo(json.dumps(scores))
    elif "ap" in scores:
        for threshold, ap in scores["ap"].items():
            typer.echo(f"at IoU {threshold:.2f}  AP {ap:.3f}  F1 {scores['f1'][threshold]:.3f}")
        typer.echo(f"mean         AP {scores['mean_ap']:.3f} over {len(found)} images")
    else:
        for value, iou in scores["iou"].items():
            typer.echo(f"class {value:<6} IoU {iou:.3f}")
        typer.echo(f"mean         IoU {scores['mean_iou']:.3f} over {len(found)} images")


def export(run: Path, kind: _export.Format, out: Path) -> None:
    """Write a run's model for other programs."""
    model, recipe = _load(run, "cpu")
    _export.export(model, kind, out, run.resolve().name)
    if recipe.channels:
        note(f"Give it the channels {[channel + 1 for channel in recipe.channels]} of an image.")
    typer.echo(f"Wrote {out}. Its output has the channels {', '.join(_export.map_names(model))}.")


def _load(run: Path, device: str | None) -> tuple[Segmenter, Recipe]:
    saved = load_run(run)
    return model_of(saved).to(choose_device(device)), Recipe.of(saved)
