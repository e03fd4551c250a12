"""The dock's Use menu, which asks where results go."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QMenu, QWidget

from livetrain._workbench import Workbench


def use_menu(parent: QWidget, workbench: Workbench, call: Callable[..., None]) -> QMenu:
    def ask_file(title: str, suffix: str, then: Callable[[Path], None]) -> None:
        if name := QFileDialog.getSaveFileName(parent, title, f"livetrain.{suffix}", f"*.{suffix}")[
            0
        ]:
            call(then, Path(name))

    def predict_image() -> None:
        if workbench.is_too_large_for_a_layer:
            ask_file(
                "Save the labels: they are too large for a layer",
                "tif",
                workbench.predict_image,
            )
        else:
            call(workbench.predict_image)

    def predict_folder() -> None:
        ask = partial(QFileDialog.getExistingDirectory, parent)
        if (images := ask("Choose the images")) and (out := ask("Choose a folder for the results")):
            call(workbench.predict_folder, Path(images), Path(out))

    def export(title: str, kind: str, suffix: str) -> None:
        menu.addAction(
            f"{title}…", lambda: ask_file(title, suffix, partial(workbench.export, kind))
        )

    menu = QMenu(parent)
    menu.addAction("Predict the whole image", predict_image)
    menu.addAction("Predict a folder…", predict_folder)
    export("Export for bioimage.io", "bioimageio", "zip")
    export("Export as ONNX", "onnx", "onnx")
    return menu
