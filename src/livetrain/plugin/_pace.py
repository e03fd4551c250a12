"""How often the dock polls. Training waits whenever the GUI's thread runs Python."""

from time import monotonic
from typing import Any

from livetrain._project import Workbench
from livetrain.plugin._layers.overlays import is_user_dragging

TICK_MS, _EAGER_MS = 50, 10  # the second while an image or a stroke is on its way to the screen
_CALM_SECONDS, _TICKS_WHEN_CALM = 2.0, 5
_FORM_SECONDS = 0.2


class Pace:
    """Each tick of the timer is a poll, unless the user and the run have long changed nothing."""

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
        is_painting = is_user_dragging() or not all(x.is_settled for x in project.images.editors)
        if (seen := self._look()) != self._seen or is_painting or project.squares.is_wanted:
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

    def _look(self) -> tuple[object, ...]:
        """Return what the user waits to see the effect of. It must be far quicker than a poll."""
        project, camera = self._bench.project, self._viewer.scene.camera
        editor, run = project.images.editor, project.training.run
        view = self._viewer.dims.point, camera.center, camera.zoom
        return editor and editor.drawn, view, run and run.handle.status.state
