"""The dock's first part: which image to work on."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from qtpy.QtGui import QKeySequence
from qtpy.QtWidgets import QFileDialog, QLabel, QMenu, QShortcut, QWidget

from livetrain._project import FolderImages, Workbench, recent_folders
from livetrain.plugin._widgets.controls import (
    Shrinking,
    button,
    choice,
    column,
    fill,
    heading,
    menu_button,
    plain,
    plain_tip,
    row,
    text_label,
)
from livetrain.plugin._widgets.image_table import ImageTable
from livetrain.plugin._widgets.layer_picks import LayerPicks
from livetrain.plugin._widgets.part import Part

_LABEL_FILES = {"Full masks": "masks", "Strokes": "strokes", "Not used": "unused"}
_AXES_TIP = (
    "What the image's axes are: T is time, Z slices, C channels, Y and X the plane. "
    "To change them during training, press Stop first."
)


class ImagesPart(Part):
    """A project's images, or else the open layers. Its owner places the list, `browsing`."""

    def __init__(self, bench: Workbench, call: Callable[..., None]) -> None:
        super().__init__(bench, call)
        self.picks, self.table = (
            LayerPicks(bench, call),
            ImageTable(partial(self._in_folder, FolderImages.go_to)),
        )
        self._picks = Shrinking(self.picks, 60)
        self._folder, self._basis = text_label(), text_label()
        for label in (self._folder, self._basis):
            label.setWordWrap(False)
        self.menu = QMenu(self)
        self.menu.aboutToShow.connect(self._fill_menu)
        opener = button(
            "Open folder…",
            "Work on all images of a folder, or open a saved project",
            self._choose_folder,
        )
        more = menu_button("", "Recent folders, more images, and saving the project", self.menu)

        steps: list[tuple[str, str, Callable[[], None], tuple[str, ...]]] = [
            (
                "Previous",
                "The image before (Page Up, or ,)",
                partial(self._in_folder, FolderImages.step, -1),
                ("PgUp", ","),
            ),
            (
                "Next",
                "The image after (Page Down, or .)",
                partial(self._in_folder, FolderImages.step, 1),
                ("PgDown", "."),
            ),
            (
                "Next to check",
                "Go to where the network is least sure (F9)",
                partial(self._in_folder, FolderImages.go_to_least_sure),
                ("F9",),
            ),
        ]
        self._steps = [button(text, tooltip, slot) for text, tooltip, slot, _ in steps]
        self.browsing = QWidget()
        column(self.browsing, row(*self._steps, stretched=3), self.table, stretched=self.table)
        for step, (*_, keys) in zip(self._steps, steps, strict=True):
            for key in keys:  # they work only while the buttons are shown
                QShortcut(QKeySequence(key), self.browsing).activated.connect(step.click)

        self.axes = choice({})
        self.axes.setToolTip(_AXES_TIP)
        self.axes.currentTextChanged.connect(
            lambda text: self.do(self.project.images.set_axes, text)
        )
        self._axes_row = row(QLabel("Axes"), self.axes, self._basis, stretched=0)
        self._axes_row.layout().setStretch(2, 1)
        self.label_files = self.bound("label_files", choice(_LABEL_FILES))
        self.label_files.setToolTip("In masks, 0 is background. In strokes, 0 is unlabelled.")
        self._files_row = row(QLabel("Label files are"), self.label_files, stretched=0)

        top = row(heading("1  Images"), self._folder, opener, more, stretched=0)
        top.layout().setStretch(1, 1)
        column(self, top, self._picks, self._axes_row, self._files_row)

    def draw(self) -> None:
        super().draw()
        project, settings = self.project, self.workbench.settings
        folder = project.images if isinstance(project.images, FolderImages) else None
        self._picks.setVisible(not folder and bool(self.workbench.layers))
        self._folder.setText(folder.folder.name if folder else "")
        self._folder.setToolTip(plain_tip(str(folder.folder)) if folder else "")
        self._files_row.setVisible(
            bool(folder and folder.has_label_files) and not settings.makes_images
        )
        self.label_files.setEnabled(not project.training.is_busy)
        self._draw_axes()
        self.picks.draw()
        if folder:
            self.table.draw(folder, settings.read_options)
            self._steps[-1].setEnabled(project.is_trained and not settings.makes_images)

    def _draw_axes(self) -> None:
        found, box = self.project.images.axes, self.axes
        self._axes_row.setVisible(found is not None)
        if found:
            options = list(filter(None, dict.fromkeys([*found.options, found.axes])))
            fill(box, options, found.axes)
            box.setEnabled(found.options != [found.axes] and not self.project.training.is_busy)
            self._basis.setText(found.basis)

    def _fill_menu(self) -> None:
        bench, menu = self.workbench, self.menu
        menu.clear()
        for folder in (folders := recent_folders()):
            menu.addAction(plain(str(folder)), partial(self.do, bench.open_project, folder))
        if not folders:
            menu.addAction("No recent folders").setEnabled(False)
        menu.addSeparator()
        menu.addAction("Save the project as…", self._choose_place)
        if self.project.folder:
            menu.addAction("Add images…", self._choose_images)
            menu.addAction("Close the folder", partial(self.do, bench.close_project))

    def _choose_folder(self) -> None:
        if folder := self._ask_folder("Open a folder of images, or a saved project"):
            self.do(self.workbench.open_project, folder)

    def _choose_place(self) -> None:
        if folder := self._ask_folder("Choose a folder for the project"):
            self.do(self.workbench.save_project_as, folder)

    def _ask_folder(self, title: str) -> str:
        start = str(self.project.folder.parent) if self.project.folder else ""
        return QFileDialog.getExistingDirectory(self, title, start)

    def _choose_images(self) -> None:
        if names := QFileDialog.getOpenFileNames(self, "Add images")[0]:
            self._in_folder(FolderImages.add_images, [Path(name) for name in names])

    def _in_folder(self, command: Callable[..., None], *arguments: object) -> None:
        if isinstance(self.project.images, FolderImages):
            self.do(command, self.project.images, *arguments)
