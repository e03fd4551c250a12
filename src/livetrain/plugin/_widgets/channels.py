"""Which files are an image's channels, and which channels the network sees."""

from collections.abc import Callable

from qtpy.QtWidgets import QCheckBox, QGridLayout, QLineEdit

from livetrain._project import Workbench
from livetrain.plugin._widgets.controls import plain
from livetrain.plugin._widgets.part import Part

_IN_A_ROW, _MOST = 3, 60


class SeenChannels(Part):
    """A tick for each channel of the image on screen."""

    def __init__(self, bench: Workbench, call: Callable[..., None]) -> None:
        super().__init__(bench, call)
        self.ticks: list[QCheckBox] = []
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(0, 0, 0, 0)

    def draw(self) -> None:
        source, settings = self.project.images.source, self.workbench.settings
        names = source.channel_names[:_MOST] if source and not settings.makes_images else []
        while len(self.ticks) < len(names):
            self.ticks.append(tick := QCheckBox())
            tick.clicked.connect(self._choose)
            self._grid.addWidget(tick, *divmod(len(self.ticks) - 1, _IN_A_ROW))
        seen = settings.seen_among(names)
        for number, tick in enumerate(self.ticks):
            tick.setVisible(number < len(names))
            tick.setChecked(number in seen)
        for number, (tick, name) in enumerate(zip(self.ticks, names, strict=False), 1):
            tick.setText(plain(name) or f"Channel {number}")

    def _choose(self) -> None:
        if source := self.project.images.source:
            names = source.channel_names
            ticked = [n for n, tick in enumerate(self.ticks[: len(names)]) if tick.isChecked()]
            self.do(self.workbench.settings.see_channels, ticked, names)


class ChannelFiles(Part):
    def __init__(self, bench: Workbench, call: Callable[..., None]) -> None:
        super().__init__(bench, call)
        self.line = QLineEdit(placeholderText="Such as: w1, w2")
        self.line.editingFinished.connect(self._take)
        QGridLayout(self).addWidget(self.line)
        self.layout().setContentsMargins(0, 0, 0, 0)

    def draw(self) -> None:
        if not self.line.isModified():
            self.line.setText(", ".join(self.workbench.settings.channel_files or ()))

    def _take(self) -> None:
        if self.line.isModified():
            self.line.setModified(False)
            self.do(self.project.join_files, self.line.text())
