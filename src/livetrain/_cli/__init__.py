"""The ``livetrain`` command. Heavy imports wait until a command runs, so help is quick."""

import math
import os
import re
from pathlib import Path
from typing import Annotated, Literal

import typer

from livetrain._cli import applying, checking, demo, options, running, steering, viewing
from livetrain._cli.terminal import SlowWork, text_of
from livetrain._control import BadInput, LivetrainError, TrainingFailed, reporting_progress
from livetrain._io.axes import parse_axes
from livetrain._io.batches import is_out_of_memory

_DEFAULT_EPOCHS = 60

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def _livetrain() -> None:
    """Train a PyTorch model while you watch, pause and correct it."""


app.command()(demo.demo)
for _script_command in (running.run, checking.check):
    app.command(context_settings={"allow_interspersed_args": False})(_script_command)
app.command()(viewing.view)


@app.command()
def train(
    images: options.Images,
    # torchrun takes --run for an abbreviation of its own --run-path, and refuses it.
    run: Annotated[Path, typer.Option("--run", "--run-dir", help="A new folder for the run.")],
    labels: Annotated[
        Path | None,
        typer.Argument(
            help="A label file, or a folder; paired by name. To denoise: any clean images."
        ),
    ] = None,
    task: Annotated[
        str,
        typer.Option(
            help="semantic for classes, instance for objects, denoise, or another recipe."
        ),
    ] = "semantic",
    sparse: options.Sparse = False,
    strokes: Annotated[
        Path | None,
        typer.Option(help="Strokes on top of the masks in LABELS: a file, or a folder."),
    ] = None,
    background: options.Background = None,
    ignore: options.Ignore = None,
    epochs: Annotated[
        int | None,
        typer.Option(min=0, max=2**63, help="Epochs of about a second each. Default: 60."),
    ] = None,
    seconds: Annotated[float | None, typer.Option(help="Train for this long instead.")] = None,
    axes: options.Axes = None,
    stack: options.StackFiles = False,
    slicewise: options.Slicewise = False,
    channel: options.Channels = None,
    size: Annotated[
        Literal["small", "medium", "large"],
        typer.Option(help="A larger network sees more, and is slower."),
    ] = "small",
    network: Annotated[
        str | None,
        typer.Option(
            help="unet, dinov2, dinov2:FOLDER with its weights, an installed network's name, or "
            "FILE.py:FUNCTION. Default: unet."
        ),
    ] = None,
    start_from: Annotated[
        Path | None, typer.Option("--from", help="A run folder or a model file to fine-tune.")
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, max=2**32, help="The same seed gives the same model.")
    ] = 0,
    threads: options.Threads = None,
    device: options.Device = None,
) -> None:
    """Train a network on images and their labels. Ctrl+C stops it so that it can be resumed."""
    if epochs is not None and seconds is not None:
        raise BadInput("Give --epochs or --seconds, not both.")
    if seconds is not None and not 0 < seconds < math.inf:
        raise BadInput(f"--seconds {seconds} must be a number above 0.")
    if strokes and not labels and task != "denoise":
        labels, strokes, sparse = strokes, None, True
    from livetrain._cli import training
    from livetrain._cli.networks import parse_network
    from livetrain.recipes import RecipeConfig

    config = RecipeConfig(
        images=str(images.resolve()),
        labels=str(labels.resolve()) if labels else "",
        strokes=str(strokes.resolve()) if strokes else None,
        kind=task,
        sparse=sparse,
        background_value=background,
        ignore=ignore,
        stack=stack,
        axes=axes,
        ndim=2 if slicewise else None,
        channels=channel,
        size=size,
        network=parse_network(network),
        seconds=seconds,
        start_from=str(start_from.resolve()) if start_from else None,
        seed=seed,
        threads=threads,
    )
    epochs = _DEFAULT_EPOCHS if epochs is None and seconds is None else epochs
    training.train(config, run, epochs, device)


@app.command()
def resume(
    run: options.RunDir,
    epochs: Annotated[
        int | None, typer.Option(min=0, max=2**63, help="A new total of epochs.")
    ] = None,
    threads: options.Threads = None,
    device: options.Device = None,
    network: options.OwnNetwork = None,
) -> None:
    """Wake a run that is paused. If no process has it, train on from its last checkpoint."""
    has_options = any(option is not None for option in (epochs, threads, device, network))
    if "WORLD_SIZE" not in os.environ and steering.wake(run, has_options=has_options):
        return
    from livetrain._cli import training

    training.resume(run, epochs=epochs, threads=threads, device=device, network=network)


_STEERING = steering.status, steering.watch, steering.pause, steering.stop, steering.set_
_BRANCHING = steering.rewind, steering.fork
for _command in (*_STEERING, *_BRANCHING, applying.predict, applying.evaluate, applying.export):
    app.command(_command.__name__.rstrip("_"))(_command)


@app.command()
def measure(
    images: options.Images,
    labels: options.Labels,
    out: Annotated[Path, typer.Option(help="The folder for objects.csv, images.csv and outlines.")],
    task: Annotated[
        Literal["instance", "semantic"] | None,
        typer.Option(
            help="instance for a row for each object, semantic for each class. Default: what the "
            "labels hold."
        ),
    ] = None,
    outlines: Annotated[
        Literal["imagej", "geojson"] | None,
        typer.Option(help="Also write outlines: an ImageJ ROI set, or GeoJSON for QuPath."),
    ] = None,
    min_size: Annotated[
        float, typer.Option(help="Leave out objects of less area or volume, in calibrated units.")
    ] = 0,
    max_size: Annotated[float | None, typer.Option(help="Leave out larger objects.")] = None,
    drop_edge: Annotated[
        bool, typer.Option("--drop-edge", help="Leave out objects that touch the image's edge.")
    ] = False,
    classes: Annotated[
        list[str] | None,
        typer.Option("--class", help="A class's name, as 2=Nucleus or 2=Axon#ff8800. Repeatable."),
    ] = None,
    slicewise: Annotated[
        bool, typer.Option("--slicewise", help="Measure areas on each slice, and not volumes.")
    ] = False,
    ring: Annotated[
        float,
        typer.Option(
            metavar="WIDTH", help="Also measure a ring around each object, in calibrated units."
        ),
    ] = 0,
    inside: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=LABELS", help="Count other labels in each object. Repeatable."),
    ] = None,
    region: Annotated[
        Path | None, typer.Option(metavar="LABELS", help="Measure only in these masks or outlines.")
    ] = None,
    names: Annotated[
        str,
        typer.Option(metavar="PATTERN", help='Make columns of the names, as "{well}_{condition}".'),
    ] = "",
    track: Annotated[bool, typer.Option("--track", help="Link objects through time.")] = False,
    kinds: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", help="Sort objects into the kinds that this model file has."),
    ] = None,
    background: options.Background = None,
    ignore: options.Ignore = None,
    axes: options.Axes = None,
    stack: options.StackFiles = False,
) -> None:
    """Count and measure the objects or classes in label images, and outline them."""
    from livetrain._cli import measuring
    from livetrain._jobs import MeasureSettings

    settings = MeasureSettings(
        outlines=outlines,
        min_size=min_size,
        max_size=max_size,
        drop_edge=drop_edge,
        slicewise=slicewise,
        ring=ring,
        names=names,
        track=track,
    )
    measuring.measure(
        images,
        labels,
        out,
        settings,
        axes=axes,
        background=background,
        ignore=ignore,
        stack=stack,
        as_objects=task == "instance" if task else None,
        classes=classes or [],
        inside=inside or [],
        region=region,
        kinds=kinds,
    )


@app.command()
def inspect(
    images: options.Images,
    labels: Annotated[Path | None, typer.Argument(help="A label file, or a folder.")] = None,
    as_json: options.AsJson = False,
    task: Annotated[
        str | None, typer.Option(help="As for train. Default: what the labels look like.")
    ] = None,
    sparse: options.Sparse = False,
    background: options.Background = None,
    ignore: options.Ignore = None,
    axes: options.Axes = None,
    stack: options.StackFiles = False,
    slicewise: options.Slicewise = False,
    channel: options.Channels = None,
) -> None:
    """Show how files are read and paired, and refuse whatever train would."""
    from livetrain._cli import inspecting
    from livetrain.recipes import RecipeConfig

    if not labels:
        return inspecting.inspect_images(images, axes, stack=stack, as_json=as_json)
    config = RecipeConfig(
        kind=task or "semantic",
        images=str(images),
        labels=str(labels),
        sparse=sparse,
        background_value=background,
        ignore=ignore,
        stack=stack,
        axes=axes,
        ndim=2 if slicewise else None,
        channels=channel,
    )
    return inspecting.inspect_pairs(config, may_be_objects=not (task or sparse), as_json=as_json)


def main() -> None:
    """Run the command line. Bad input exits 2 and a failed run 1, both with no traceback."""
    try:
        with reporting_progress(SlowWork()):
            app(prog_name="livetrain")
    except TrainingFailed:  # logging has already printed the report
        raise SystemExit(1) from None
    except LivetrainError as error:
        typer.echo(f"Error: {text_of(error)}", err=True)
        raise SystemExit(2) from None
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        remedy = "Close other programs, or use smaller images or fewer channels."
        typer.echo(f"Error: There is not enough memory. {remedy}", err=True)
        raise SystemExit(1) from None
