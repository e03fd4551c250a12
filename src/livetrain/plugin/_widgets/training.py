"""The dock's third part: training, and how it is going."""

from collections.abc import Callable
from functools import partial

from qtpy.QtGui import QKeySequence
from qtpy.QtWidgets import QProgressBar, QShortcut, QSizePolicy

from livetrain._control import RunHandle
from livetrain._project import Workbench
from livetrain.plugin._widgets.controls import Shrinking, button, column, heading, menu_button, row
from livetrain.plugin._widgets.model_menu import ModelMenu
from livetrain.plugin._widgets.part import Part
from livetrain.plugin._widgets.settings import SettingsDialog
from livetrain.qt import TrainingPanel

_TIPS = {
    "Train": "Start to learn (F8)",
    "Pause": "Pause training (F8)",
    "Resume": "Go on training (F8)",
}


class TrainingPart(Part):
    """One main button, and the panel with the loss curve and any warnings."""

    def __init__(
        self, bench: Workbench, call: Callable[..., None], settings: SettingsDialog
    ) -> None:
        super().__init__(bench, call)
        self._shown_run: RunHandle | None = None
        self._main = self.command("Train", "", lambda: self.project.training.press_main())
        self._main.setStyleSheet("font-weight: bold")
        self._stop = self.command("Stop", "End training. The network stays.", bench.stop)
        QShortcut(QKeySequence("F8"), self).activated.connect(self._main.click)
        self.menu = ModelMenu(self)
        model = menu_button("Model", "Save or load a model, or start over", self.menu)
        more = button(
            "Settings…", "Most work needs none", partial(settings.show_page, settings.run)
        )
        self.panel = TrainingPanel(
            on_rewind=lambda epoch: self.do(self.project.rewind, epoch), compact=True
        )
        self.panel.epochChosen.connect(lambda epoch: self.project.show_epoch(epoch))
        self.panel.locationChosen.connect(lambda place: self.do(self.project.go_to, place))
        self._area = Shrinking(self.panel, 155)
        self._area.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        self._progress = QProgressBar()
        top = row(heading("3  Training"), model, more)
        buttons = row(self._main, self._progress, self._stop, stretched=2)
        self._stop.setMinimumWidth(70)
        column(self, top, buttons, self._area, stretched=self._area)

    def draw(self) -> None:
        bench, training = self.workbench, self.project.training
        if self._main.toolTip() != _TIPS[action := training.main_action]:
            self._main.setText(action)
            self._main.setToolTip(_TIPS[action])
        self._main.setEnabled(training.can_press_main and not bench.is_starting)
        self._stop.setEnabled(training.can_stop or bench.is_starting)
        self._stop.setText("Cancel" if bench.is_starting else "Stop")
        fraction = progress.fraction if (progress := bench.start_progress) else 0
        has_progress = fraction > 0
        self._main.setVisible(not has_progress)
        self._progress.setVisible(has_progress)
        self._progress.setValue(round(100 * fraction))
        self.menu.draw()
        handle = training.run.handle if training.run else None
        if handle is not self._shown_run:
            self._shown_run = handle
            self.panel.set_worker(handle)
