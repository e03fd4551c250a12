"""The commands that use a trained model. Their heavy imports wait until one runs."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from livetrain._cli import options
from livetrain._cli.progress import counting, note
from livetrain._cli.signals import exiting_on_sigterm
from livetrain._cli.terminal import text_of
from livetrain._control import BadInput

if TYPE_CHECKING:
    from livetrain._jobs import TrainedModel


@exiting_on_sigterm()
def predict(
    run: options.Model,
    images: options.Images,
    out: Annotated[Path, typer.Option(help="The folder for one TIFF for each image.")],
    axes: options.Axes = None,
    stack: options.StackFiles = False,
    channel: options.Channels = None,
    device: options.Device = None,
    network: options.OwnNetwork = None,
) -> None:
    """Segment or denoise images with a trained model."""
    from livetrain._datasets.pairing import list_images
    from livetrain._jobs import check_outside_data

    model, listing = _opened(run, network, device).with_channels(channel), list_images(images)
    check_outside_data(out, [images])
    hints = model.config.hints(axes)
    files = model.images_among(list(listing.files), hints, stack=stack)
    with counting("images", len(files)) as progress:
        problems, notes = model.predict_files(files, out, progress, hints, listing.root)
    note(*notes, *listing.notes())
    typer.echo(f"Wrote {len(files) - len(problems)} {model.results_name} to {out}.")
    if problems:
        lines = f"{len(problems)} images were left out.", *map(text_of, problems)
        raise BadInput("\n".join(lines))


def evaluate(
    run: options.Model,
    images: options.Images,
    labels: options.Labels,
    as_json: options.AsJson = False,
    background: options.Background = None,
    ignore: options.Ignore = None,
    axes: options.Axes = None,
    stack: options.StackFiles = False,
    channel: options.Channels = None,
    device: options.Device = None,
    network: options.OwnNetwork = None,
) -> None:
    """Score a model: IoU for classes, AP and F1 for objects, PSNR and SSIM against clean images."""
    model = _opened(run, network, device).with_channels(channel)
    found, notes = model.open_labelled(
        images, labels, axes, ignore, background=background, stack=stack
    )
    note(*notes)
    with counting("images", len(found)) as progress:
        scores = model.score(found, progress)
    note(*scores.notes)
    typer.echo(json.dumps(scores.values) if as_json else "\n".join(scores.lines))


@exiting_on_sigterm()
def export(
    run: options.Model,
    kind: Annotated[
        Literal["livetrain", "bioimageio", "onnx"],
        typer.Option("--format", help="The file format."),
    ],
    out: Annotated[Path, typer.Option(help="The .livetrain, .zip or .onnx file to write.")],
    network: options.OwnNetwork = None,
) -> None:
    """Write a model as one file, for a colleague or for other programs."""
    model = _opened(run, network, "cpu")
    typer.echo(model.export(kind, out, run.stem if model.file else run.resolve().name))


def _opened(run: Path, network: str | None, device: str | None) -> "TrainedModel":
    from livetrain._cli.networks import parse_network
    from livetrain._jobs import TrainedModel

    model = TrainedModel.open(run, device, parse_network(network))
    note(*filter(None, [model.config.advice]))
    return model
