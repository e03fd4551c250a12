"""The ties between the run on show and the viewer's layers."""

from contextlib import suppress
from typing import Any

from livetrain._control import BadInput
from livetrain.plugin._display import Display
from livetrain.plugin._following import Followed
from livetrain.plugin._form import Form
from livetrain.plugin._launch import Launch
from livetrain.plugin._layers import Pair, Source, shape_of_layer
from livetrain.plugin._painting import PaintWatcher
from livetrain.plugin._reopening import SavedPair
from livetrain.plugin._session import Session


class Stage:
    """Previews a run on its layers, and hands it their strokes. GUI thread only.

    Attributes
    ----------
    next_pairs : list of Pair
        The layers of a new run that is getting ready.
    """

    def __init__(self, viewer: Any, session: Session) -> None:
        self.display: Display | None = None
        self.next_pairs: list[Pair] = []
        self._viewer = viewer
        self._session = session
        self._watcher: PaintWatcher | None = None

    @property
    def problems(self) -> list[Exception | None]:
        if not self.display:
            return []
        strokes = (
            (self._watcher.problem or self._session.strokes_problem) if self._watcher else None
        )
        return [strokes, self.display.problem]

    def show(self, run: Launch | Followed, form: Form) -> None:
        last = self.display
        is_continued = last is not None and run.folder is not None and last.run.folder == run.folder
        self.clear()
        if (
            last
            and is_continued
            and last.pairs
            and not any(isinstance(x, SavedPair) for x in run.layers)
        ):
            pairs = [self._mended(pair, form) for pair in last.pairs]
        elif run.layers:
            form.pick(pairs := [saved.add_to(self._viewer) for saved in run.layers])
        else:
            pairs = self.next_pairs
            with suppress(BadInput):  # a run whose images are out of reach, on the picked one
                pairs = pairs or [Pair(form.source(), None)]
        if run.recipe:
            form.show_recipe(run.recipe)
        self.display = Display(self._viewer, run, pairs, form.preview, is_new=not is_continued)
        if isinstance(run, Launch) and run.strokes:
            self._watcher = PaintWatcher(self._session, run, pairs)

    def poll(self) -> None:
        if self._watcher:
            self._watcher.poll()
        if self.display:
            self.display.poll(self._session.past)

    def flush(self) -> None:
        if self._watcher:
            self._watcher.flush()

    def clear(self) -> None:
        for tie in (self._watcher, self.display):
            if tie:
                tie.close()
        self.display = self._watcher = None

    def source(self, form: Form) -> Source:
        """Return the picked image, with the channels that it has in the run if it is in that."""
        return self._in_run(form) or form.source()

    def status(self, form: Form) -> list[str]:
        """Say what is on show, or else what to do next."""
        display, session = self.display, self._session
        if session.is_starting:
            return ["Getting ready…"]
        if isinstance(run := display and display.run, Followed) and not run.recipe:
            return [run.reason]
        if not display or not (session.is_busy or self._in_run(form) or isinstance(run, Followed)):
            return [form.guidance]
        lines = [run.reason if isinstance(run, Followed) else "", display.describe()]
        if not self._watcher:
            return [*lines, "It does not learn from strokes." * (form.labels.layer is not None)]
        if any(pair.labels not in self._viewer.layers for pair in display.pairs):
            lines.append(
                "A Labels layer is gone; its strokes still count. Continue takes a new one."
            )
        if any(pair.source.now().is_partial for pair in display.pairs):
            lines.append("Only the parts with strokes were kept: open the image to see the rest.")
        return lines

    def _in_run(self, form: Form) -> Source | None:
        sources = (pair.source for pair in self.display.pairs) if self.display else ()
        return next((source for source in sources if form.image.layer in source.layers), None)

    def _mended(self, pair: Pair, form: Form) -> Pair:
        """Put the picked layers in the place of those that are gone, if they fit."""
        source, labels, layers = pair.source, pair.labels, self._viewer.layers
        new = form.labels.layer
        if labels is not None and labels not in layers and new is not None:
            labels = new if shape_of_layer(new) == source.shape else labels
        if source.layer not in layers or source.now().is_partial:
            with suppress(BadInput):
                picked = form.source(labels=labels)
                source = (
                    picked
                    if picked.shape == source.shape and picked.layer is not source.layer
                    else source
                )
        return Pair(source, labels)
