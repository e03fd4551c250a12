"""How often the dock polls. Training waits whenever the GUI's thread runs Python."""

from time import monotonic
from typing import Any

from livetrain._project import Workbench
from livetrain.plugin._layers.overlays import is_user_dragging

TICK_MS, _EAGER_MS = 50, 10  # the second while an image or a stroke is on its way to the screen
_CALM_SECONDS, _TICKS_WHEN_CALM = 2.0, 5
_FORM_SECONDS = 0.2


class Pace:
    """Each tick of the timer is a poll, unless nothing has changed for two seconds."""

    def __init__(self, viewer: Any, bench: Workbench) -> None:
        self._viewer, self._bench = viewer, bench
        self._seen: tuple[object, ...] = ()
        self._skipped, self._form_at = 0, 0.0
        self.wake()

    @property
    def tick_ms(self) -> int:
        project = self._bench.project
        is_eager = not project.images.is_ready or any(x.is_binding for x in project.previews)
        return _EAGER_MS if is_eager else TICK_MS

    def wake(self) -> None:
        self._calm_at = monotonic() + _CALM_SECONDS

    def takes_tick(self) -> bool:
        project = self._bench.project
        if (seen := self._look()) != self._seen or self._is_user_waiting():
            self._seen = seen
            self.wake()
        ticks = _TICKS_WHEN_CALM if monotonic() > self._calm_at else 1
        # Binding makes many small native calls, and after each it would wait for this thread.
        if any(x.awaits_binding for x in project.previews):
            ticks = TICK_MS // _EAGER_MS
        self._skipped = (self._skipped + 1) % ticks
        return not self._skipped

    def takes_form(self) -> bool:
        """Whether to draw the form in this poll. In steady training little changes on it."""
        now, is_steady = monotonic(), self._bench.project.training.main_action == "Pause"
        if is_steady and now < self._form_at:
            return False
        self._form_at = now + _FORM_SECONDS * is_steady
        return True

    def _is_user_waiting(self) -> bool:
        """During training there are always new predictions under way, so those do not count."""
        project, predictor = self._bench.project, self._bench.project.predictor
        if is_user_dragging() or not all(each.is_settled for each in project.images.editors):
            return True
        if project.squares.is_wanted or (predictor.live.experiment and predictor.live.waiting):
            return True
        is_predicting = predictor.is_busy or any(x.controller.is_waiting for x in project.previews)
        return is_predicting and project.training.main_action != "Pause"

    def _look(self) -> tuple[object, ...]:
        """Return the values whose change wakes the dock. It must be far quicker than a poll."""
        project, camera = self._bench.project, self._viewer.scene.camera
        editor, run = project.images.editor, project.training.run
        view = self._viewer.dims.point, camera.center, camera.zoom
        return editor and editor.drawn, view, run and run.handle.status.state
