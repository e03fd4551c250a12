"""The ``livetrain`` command. Heavy imports wait until a command runs, so help is quick."""

import math
import os
import re
from pathlib import Path
from typing import Annotated, Literal

import typer

from livetrain._cli import steering
from livetrain._cli.slow_work import SlowWork
from livetrain._cli.terminal import text_of
from livetrain._control import BadInput, LivetrainError, TrainingFailed, reporting_progress
from livetrain._io.axes import parse_axes
from livetrain._io.batches import is_out_of_memory

_DEFAULT_EPOCHS = 60

Images = Annotated[Path, typer.Argument(help="An image file, or a folder of them.")]
Labels = Annotated[Path, typer.Argument(help="A label file, or a folder; paired by name.")]
Model = Annotated[Path, typer.Argument(metavar="DIR", help="A run folder, or a model file.")]
Threads = Annotated[
    int | None, typer.Option(min=1, max=1024, help="CPU threads. Default: up to 4.")
]
Device = Annotated[
    str | None, typer.Option(help="cpu, cuda, cuda:1 or mps. Default: the fastest here.")
]
Axes = Annotated[
    str | None, typer.Option(help="The images' axes, such as ZCYX. Default: their metadata.")
]
Ignore = Annotated[
    str | None,
    typer.Option(
        metavar="VALUE",
        help="The label of the pixels that must not count, such as -1 or 255; or none.",
    ),
]
Background = Annotated[
    str | None,
    typer.Option(
        metavar="VALUE",
        help="The labels' background, where that is unclear: such as 0, 255, white or '#440154'.",
    ),
]
StackFiles = Annotated[
    bool, typer.Option("--stack", help="Read numbered files, such as a_z1.tif, as one image.")
]
Sparse = Annotated[
    bool, typer.Option("--sparse", help="Label 0 is unlabelled, as with strokes, not a class.")
]
Slicewise = Annotated[
    bool, typer.Option("--slicewise", help="Take stacks slice by slice, with a 2D network.")
]
Channels = Annotated[
    list[str] | None,
    typer.Option(metavar="N|NAME", help="Use only this channel: from 1, or by name. Repeatable."),
]
OwnNetwork = Annotated[
    str | None,
    typer.Option(
        metavar="FILE.py:FUNCTION",
        help="What built the model's network, if it is yours. Or dinov2:FOLDER, with the weights.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def _livetrain() -> None:
    """Train a PyTorch model while you watch, pause and correct it."""


@app.command()
def demo(
    headless: Annotated[
        bool, typer.Option("--headless", help="Write a picture instead of opening napari.")
    ] = False,
    epochs: Annotated[int, typer.Option(min=1, help="Epochs to train when headless.")] = 10,
    out: Annotated[Path, typer.Option(help="The picture to write.")] = Path("livetrain-demo.png"),
) -> None:
    """Train on a sample image with a few strokes, in napari if there is a display."""
    from livetrain._cli.demo import run

    run(headless=headless, epochs=epochs, out=out)


@app.command(context_settings={"allow_interspersed_args": False})
def check(
    script: Annotated[Path, typer.Argument(help="A Python script that trains with PyTorch.")],
    arguments: Annotated[list[str] | None, typer.Argument(help="The script's own.")] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, help="End the script after so many optimizer steps.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--json", help="Also write the findings to this file.")
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="CODE", help="Switch a finding off. Repeatable.")
    ] = None,
) -> None:
    """Run a script unchanged, and name the faults in its training. Options go before the script."""
    from livetrain._cli import checking

    raise typer.Exit(checking.check(script, arguments or [], steps, out, ignore or []))


@app.command()
def train(
    images: Images,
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
    sparse: Sparse = False,
    strokes: Annotated[
        Path | None,
        typer.Option(help="Strokes on top of the masks in LABELS: a file, or a folder."),
    ] = None,
    background: Background = None,
    ignore: Ignore = None,
    epochs: Annotated[
        int | None,
        typer.Option(min=0, max=2**63, help="Epochs of about a second each. Default: 60."),
    ] = None,
    seconds: Annotated[float | None, typer.Option(help="Train for this long instead.")] = None,
    axes: Axes = None,
    stack: StackFiles = False,
    slicewise: Slicewise = False,
    channel: Channels = None,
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
    threads: Threads = None,
    device: Device = None,
) -> None:
    """Train a network on images and their labels. Ctrl+C stops it so that it can be resumed."""
    if epochs is not None and seconds is not None:
        raise BadInput("Give --epochs or --seconds, not both.")
    if seconds is not None and not 0 < seconds < math.inf:
        raise BadInput(f"--seconds {seconds} must be a number above 0.")
    if strokes and not labels and task != "denoise":
        labels, strokes, sparse = strokes, None, True
    from livetrain._cli import training

    training.train(
        run,
        images=str(images.resolve()),
        labels=str(labels.resolve()) if labels else "",
        strokes=str(strokes.resolve()) if strokes else None,
        kind=task,
        sparse=sparse,
        background_value=_parse_label("--background", background),
        ignore=_parse_ignore(ignore),
        stack=stack,
        axes=parse_axes(axes),
        ndim=2 if slicewise else None,
        channels=_parse_channels(channel),
        size=size,
        network=network,
        epochs=_DEFAULT_EPOCHS if epochs is None and seconds is None else epochs,
        seconds=seconds,
        start_from=str(start_from.resolve()) if start_from else None,
        seed=seed,
        threads=threads,
        device=device,
    )


@app.command()
def resume(
    run: steering.RunDir,
    epochs: Annotated[
        int | None, typer.Option(min=0, max=2**63, help="A new total of epochs.")
    ] = None,
    threads: Threads = None,
    device: Device = None,
    network: OwnNetwork = None,
) -> None:
    """Wake a run that is paused. If no process has it, train on from its last checkpoint."""
    has_options = any(option is not None for option in (epochs, threads, device, network))
    if "WORLD_SIZE" not in os.environ and steering.wake(run, has_options=has_options):
        return
    from livetrain._cli import training

    training.resume(run, epochs=epochs, threads=threads, device=device, network=network)


for _command in (steering.status, steering.watch, steering.pause, steering.stop, steering.set_):
    app.command(_command.__name__.rstrip("_"))(_command)


@app.command()
def predict(
    run: Model,
    images: Images,
    out: Annotated[Path, typer.Option(help="The folder for one TIFF for each image.")],
    axes: Axes = None,
    stack: StackFiles = False,
    channel: Channels = None,
    device: Device = None,
    network: OwnNetwork = None,
) -> None:
    """Segment or denoise images with a trained model."""
    from livetrain._cli import applying

    model = applying.opened(run, network, device, _parse_channels(channel))
    applying.predict(model, images, out, parse_axes(axes), stack=stack)


@app.command()
def evaluate(
    run: Model,
    images: Images,
    labels: Labels,
    as_json: AsJson = False,
    background: Background = None,
    ignore: Ignore = None,
    axes: Axes = None,
    stack: StackFiles = False,
    channel: Channels = None,
    device: Device = None,
    network: OwnNetwork = None,
) -> None:
    """Score a model: IoU for classes, AP and F1 for objects, PSNR and SSIM against clean images."""
    from livetrain._cli import applying

    applying.evaluate(
        applying.opened(run, network, device, _parse_channels(channel)),
        images,
        labels,
        as_json=as_json,
        axes=parse_axes(axes),
        background=_parse_label("--background", background),
        ignore=_parse_ignore(ignore),
        stack=stack,
    )


@app.command()
def measure(
    images: Images,
    labels: Labels,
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
    background: Background = None,
    ignore: Ignore = None,
    axes: Axes = None,
    stack: StackFiles = False,
) -> None:
    """Count and measure the objects or classes in label images, and outline them."""
    from livetrain._cli import measuring

    measuring.measure(
        images,
        labels,
        out,
        parse_axes(axes),
        classes or [],
        background=_parse_label("--background", background),
        ignore=_parse_ignore(ignore),
        stack=stack,
        as_objects=task == "instance" if task else None,
        outlines=outlines,
        min_size=min_size,
        max_size=max_size,
        drop_edge=drop_edge,
        slicewise=slicewise,
    )


@app.command()
def inspect(
    images: Images,
    labels: Annotated[Path | None, typer.Argument(help="A label file, or a folder.")] = None,
    as_json: AsJson = False,
    task: Annotated[
        str | None, typer.Option(help="As for train. Default: what the labels look like.")
    ] = None,
    sparse: Sparse = False,
    background: Background = None,
    ignore: Ignore = None,
    axes: Axes = None,
    stack: StackFiles = False,
    slicewise: Slicewise = False,
    channel: Channels = None,
) -> None:
    """Show how files are read and paired, and refuse whatever train would."""
    from livetrain._cli import inspecting

    if not labels:
        return inspecting.inspect_images(images, parse_axes(axes), stack=stack, as_json=as_json)
    return inspecting.inspect_pairs(
        task,
        as_json=as_json,
        images=str(images),
        labels=str(labels),
        sparse=sparse,
        background_value=_parse_label("--background", background),
        ignore=_parse_ignore(ignore),
        stack=stack,
        axes=parse_axes(axes),
        ndim=2 if slicewise else None,
        channels=_parse_channels(channel),
    )


@app.command()
def export(
    run: Model,
    kind: Annotated[
        Literal["livetrain", "bioimageio", "onnx"],
        typer.Option("--format", help="The file format."),
    ],
    out: Annotated[Path, typer.Option(help="The .livetrain, .zip or .onnx file to write.")],
    network: OwnNetwork = None,
) -> None:
    """Write a model as one file, for a colleague or for other programs."""
    from livetrain._cli import applying

    applying.export(run, kind, out, network)


def _parse_channels(texts: list[str] | None) -> list[int | str] | None:
    """Count from 0. Three digits may be a wavelength, and so stay a name until files are read."""
    if any(re.fullmatch(r"-\d+|0*", text.strip()) for text in texts or ()):
        raise BadInput("--channel takes a channel's name, or its number, counted from 1.")
    return [int(x) - 1 if re.fullmatch("[0-9]{1,2}", x) else x for x in texts] if texts else None


def _parse_ignore(text: str | None) -> int | Literal["none"] | None:
    return "none" if text and text.lower() == "none" else _parse_label("--ignore", text)


def _parse_label(option: str, text: str | None) -> int | None:
    """Return a label's value. That of a colour is 0xRRGGBB."""
    if text is None:
        return None
    word = {"black": "#000000", "white": "#ffffff"}.get(text.lower(), text.strip("' "))
    if re.fullmatch("#[0-9a-fA-F]{6}", word):
        return int(word[1:], 16)
    if re.fullmatch("[-+]?[0-9]{1,19}", word) and -(2**63) <= int(word) < 2**63:
        return int(word)
    raise BadInput(
        f"{option} {text} is no label. Give a whole number, black, white, or a colour such as "
        "'#ff8800'."
    )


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
