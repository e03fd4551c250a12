"""``livetrain demo``."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from livetrain._cli.viewing import has_display, qt_bindings


def demo(
    headless: Annotated[
        bool, typer.Option("--headless", help="Write a picture instead of opening napari.")
    ] = False,
    epochs: Annotated[int, typer.Option(min=1, help="Epochs to train when headless.")] = 10,
    out: Annotated[Path, typer.Option(help="The picture to write.")] = Path("livetrain-demo.png"),
) -> None:
    """Train on a sample image with a few strokes, in napari if there is a display."""
    if not headless:
        obstacle = _obstacle_to_a_window()
        if not obstacle:
            os.environ.setdefault("QT_API", qt_bindings()[0].lower())
            from livetrain import plugin

            plugin.run_demo()
            return
        typer.echo(f"{obstacle}, so the demo runs headless.")
    from livetrain._cli.headless_demo import write_picture

    write_picture(out, epochs)
    typer.echo(f"Wrote {out}: the image with its strokes, the preview and the loss.")


def _obstacle_to_a_window() -> str | None:
    if not has_display():
        return "There is no display"
    if not (find_spec("napari") and qt_bindings()):
        return "napari or Qt is not installed (livetrain's `gui` extra has both)"
    return None
