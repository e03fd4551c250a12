"""``livetrain predict`` and ``livetrain evaluate``."""

import json
from collections import Counter
from pathlib import Path
from statistics import fmean

import numpy as np
import typer

from livetrain import BadInput, load_run, segmentation
from livetrain._cli.progress import note, progress_bar
from livetrain._cli.training import paired
from livetrain._imaging import (
    find_images,
    read_example,
    read_image,
    software_of,
    with_channels,
    write_tiff,
)
from livetrain.segmentation._recipe import choose_device
from livetrain.segmentation._saved import Recipe, model_of
from livetrain.segmentation._scores import class_ious, mean_by_class

_SIGNATURE = "livetrain predict"  # only files that bear it are overwritten


def predict(run: Path, images: Path, out: Path, device: str | None) -> None:
    """Write one label TIFF for each image. A bad file is listed at the end."""
    files = find_images(images)
    _check_targets(files, out)
    model = segmentation.load_model(run).to(choose_device(device))
    problems = []
    try:
        out.mkdir(parents=True, exist_ok=True)
        with progress_bar("images") as progress:
            for file in progress.track(files, description=""):
                try:
                    image = with_channels(read_image(file), model.channels, str(file))
                    write_tiff(
                        out / f"{file.stem}.tif", segmentation.predict(model, image), _SIGNATURE
                    )
                except BadInput as problem:
                    problems.append(str(problem))
    except OSError as error:
        raise BadInput(f"Cannot write to {out}: {error}. Give --out another folder.") from error
    typer.echo(f"Wrote {len(files) - len(problems)} label images to {out}.")
    if problems:
        raise BadInput("\n".join([f"{len(problems)} images were left out.", *problems]))


def evaluate(run: Path, images: Path, labels: Path, device: str | None, *, as_json: bool) -> None:
    """Print each class's IoU, as a mean over the images."""
    saved = load_run(run)
    sparse, model = Recipe.of(saved).sparse, model_of(saved).to(choose_device(device))
    per_image, values = [], set[int]()
    with progress_bar("images", stderr=True) as progress:
        for files in progress.track(paired(images, labels), description=""):
            example = read_example(*files)
            image = with_channels(example.image, model.channels, example.name)
            known = example.labels != 0 if sparse else np.ones(example.labels.shape, bool)
            predicted = segmentation.predict(model, image)
            per_image.append(class_ious(predicted[known], example.labels[known]))
            values.update(value for value in example.values if value or not sparse)
    if not values:
        raise BadInput(f"The labels in {labels} are empty, so there is nothing to score.")
    if values != set(model.classes):
        unlabelled = ", and takes 0 as unlabelled" if sparse else ""
        note(
            f"The labels use {sorted(values)[:12]}, but the model predicts {model.classes}"
            f"{unlabelled}. The scores hold only if a value means the same in both."
        )
    ious = mean_by_class(per_image)
    scores = {"images": len(per_image), "iou": ious, "mean_iou": fmean(ious.values())}
    if as_json:
        typer.echo(json.dumps(scores))
        return
    for value, iou in ious.items():
        typer.echo(f"class {value:<6} IoU {iou:.3f}")
    typer.echo(f"mean         IoU {scores['mean_iou']:.3f} over {len(per_image)} images")


def _check_targets(files: list[Path], out: Path) -> None:
    stem, uses = Counter(file.stem.casefold() for file in files).most_common(1)[0]
    if uses > 1:
        raise BadInput(f"{uses} images are named {stem}, and would share one result. Rename them.")
    for file in files:
        target = out / f"{file.stem}.tif"
        if target.exists() and (target.samefile(file) or software_of(target) != _SIGNATURE):
            raise BadInput(f"The result would overwrite {target}. Give --out another folder.")
