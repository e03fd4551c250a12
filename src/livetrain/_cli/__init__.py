"""The ``livetrain`` command. Heavy imports wait until a command runs, so help is quick."""

from pathlib import Path
from typing import Annotated

import typer

from livetrain._control import BadInput, TrainingFailed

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


def main() -> None:
    """Run the command line. Bad input exits 2 and a failed run 1, both with no traceback."""
    try:
        app(prog_name="livetrain")
    except BadInput as error:
        typer.echo(f"Error: {error}", err=True)
        raise SystemExit(2) from None
    except TrainingFailed:  # logging has already printed the report
        raise SystemExit(1) from None
