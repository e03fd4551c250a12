"""``livetrain predict``, ``evaluate`` and ``export``."""

import json
from pathlib import Path

import typer

from livetrain import BadInput
from livetrain._cli.networks import parse_network
from livetrain._cli.progress import counting, note
from livetrain._cli.signals import exiting_on_sigterm
from livetrain._cli.terminal import text_of
from livetrain._datasets.datasets import LabelledImage
from livetrain._datasets.pairing import list_images
from livetrain._jobs import TrainedModel, check_outside_data


def opened(
    run: Path, network: str | None, device: str | None, channels: list[int | str] | None = None
) -> TrainedModel:
    model = TrainedModel.open(run, device, parse_network(network))
    note(*filter(None, [model.config.advice]))
    return model.with_channels(channels)


@exiting_on_sigterm()
def predict(model: TrainedModel, images: Path, out: Path, axes: str | None, *, stack: bool) -> None:
    """Write one TIFF for each image. A bad file is listed at the end."""
    listing = list_images(images)
    check_outside_data(out, [images])
    files = model.images_among(list(listing.files), axes, stack=stack)
    with counting("images", len(files)) as progress:
        problems, notes = model.predict_files(files, out, progress, axes, listing.root)
    note(*notes, *listing.notes())
    typer.echo(f"Wrote {len(files) - len(problems)} {model.results_name} to {out}.")
    if problems:
        raise BadInput(
            "\n".join([f"{len(problems)} images were left out.", *map(text_of, problems)])
        )


def evaluate(
    model: TrainedModel, found: list[LabelledImage], notes: list[str], *, as_json: bool
) -> None:
    """Print the recipe's scores, as means over the images."""
    note(*notes)
    with counting("images", len(found)) as progress:
        scores = model.score(found, progress)
    note(*scores.notes)
    typer.echo(json.dumps(scores.values) if as_json else "\n".join(scores.lines))


@exiting_on_sigterm()
def export(run: Path, kind: str, out: Path, network: str | None) -> None:
    """Write a model as one file, for livetrain or for other programs."""
    model = opened(run, network, "cpu")
    typer.echo(model.export(kind, out, run.stem if model.file else run.resolve().name))
