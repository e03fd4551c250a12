"""A dock for the user's own worker, previewed on a layer."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from napari.layers import Image, Labels, Shapes
from numpy.typing import NDArray
from qtpy.QtCore import QTimer

from livetrain._control import AnySnapshot, BadInput, Preview, run_into
from livetrain._io.regions import Box, middle_of, shape_of, start_of, whole
from livetrain._project import PreviewController, PreviewPlan, Source
from livetrain._runs.handles import LocalRun
from livetrain.plugin._layers.binding import LayerBinding
from livetrain.plugin._layers.overlays import Overlay
from livetrain.plugin._layers.view import rectangle_box, slice_box
from livetrain.plugin._outputs import as_batch, as_plane
from livetrain.plugin._widgets.controls import text_label
from livetrain.qt import TrainingPanel

if TYPE_CHECKING:
    from livetrain import TrainingWorker

_POLL_MS = 50


def attach(
    viewer: Any,
    worker: "TrainingWorker",
    image: Image | None = None,
    region: Shapes | None = None,
    every: int = 1,
    prepare: Callable[[NDArray[Any]], Any] | None = None,
    output: Literal["labels", "image"] = "labels",
) -> TrainingPanel:
    """Show a worker in a dock, and its previews in the layer ``<image> preview``.

    GUI thread; never blocks. The dock can start, pause and stop the worker, but does not own it.
    A click on the curves previews that earlier epoch.

    Parameters
    ----------
    image : Image layer, optional
        Its visible plane is previewed. Without it there are only the curves and findings.
    region : Shapes layer, optional
        The preview keeps to the bounding box of its last shape, and follows as that is dragged.
    every : int
        Epochs between previews; 1 also shows the snapshots from inside a long epoch. A pause
        and the finish are always shown.
    prepare : callable, optional
        ``prepare(crop)`` runs on the GUI thread, and returns the ``x`` for ``predict``. The
        default is a float32 tensor of shape (1, channels, Y, X).
    output : {"labels", "image"}
        As labels, several channels give their argmax, and one of floats is thresholded.
    """
    if not isinstance(image, Image | None) or not isinstance(region, Shapes | None):
        raise BadInput("image must be an Image layer, and region a Shapes layer, not their data.")
    if not isinstance(every, int) or every < 1:
        raise BadInput(f"every={every!r} must be a whole number of epochs, 1 or more.")
    if output not in ("labels", "image"):
        raise BadInput(f"output={output!r} is unknown. Use 'labels' or 'image'.")
    panel = TrainingPanel(worker)
    if image is not None:
        prepare = prepare or partial(as_batch, rgb=image.rgb)
        previews = _PlanePreview(
            viewer, LocalRun(worker), image, region, prepare, output == "labels"
        )
        panel.epochChosen.connect(previews.show_epoch)
        message, timer = text_label(), QTimer(panel)
        panel.layout().insertWidget(1, message)

        def poll() -> None:
            try:
                if panel.parent() is None:  # the dock has been closed
                    timer.stop()
                elif image in viewer.layers:
                    previews.poll(every)
                    message.setText(previews.controller.caption(previews.run))
            except Exception as error:
                message.setText(f"The preview failed. {type(error).__name__}: {error}")
                error.__traceback__ = None  # it is raised again at each poll

        timer.timeout.connect(poll)
        timer.start(_POLL_MS)
    names = ("Training" if n == 1 else f"Training {n}" for n in count(1))
    name = next(name for name in names if name not in viewer.window.dock_widgets)
    viewer.window.add_dock_widget(panel, name=name)
    return panel


@dataclass(eq=False)
class _PlanePreview:
    """Previews one plane along the last two axes, whichever axes are shown."""

    viewer: Any
    run: LocalRun
    image: Image
    region: Shapes | None
    prepare: Callable[[NDArray[Any]], Any]
    as_labels: bool

    def __post_init__(self) -> None:
        self.controller = PreviewController(self._request)
        self._drawing = run_into(Future[None](), lambda: None)
        self._past: Future[AnySnapshot] | None = None
        self._binding = LayerBinding(self.viewer)
        self._source = Source([self._binding.model_of(self.image)])
        self._overlay = Overlay(
            self.viewer, self.image, f"preview {id(self)}", Labels if self.as_labels else Image
        )

    def show_epoch(self, epoch: int | None) -> None:
        """Stay with a kept epoch, or with None follow the run again."""
        self._past = None if epoch is None else self.run.snapshot(epoch)
        if epoch is None:
            self.controller.snapshot = None

    def poll(self, every: int) -> None:
        """Show a preview that has arrived. Raises for as long as the preview fails."""
        source = self._source
        box = slice_box(self.viewer, self.image, source)
        box = *middle_of(box[:-2], (1,) * len(box[:-2])), *whole(source.shape[-2:])
        box = rectangle_box(self.viewer, self.image, box, self.region)
        if self._past is None:
            self.controller.follow(self.run.latest_snapshot, self.run.status.state, every)
        elif self._past.done():
            self.controller.snapshot = self._past.result()
        plan = PreviewPlan(box, (source.layer.revision, box), shape=source.shape)
        if arrived := self.controller.poll(plan):
            self._drawing = run_into(Future(), partial(self._draw, *arrived))
        self._drawing.result()

    def _draw(self, box: Box, preview: Preview) -> None:
        plane = as_plane(preview.output, shape_of(box)[-2:], labels=self.as_labels)
        looks: Any = {"opacity": 0.45} if self.as_labels else {"rgb": plane.ndim == 3}
        pixels = plane.reshape(*shape_of(box), *plane.shape[2:])
        layer = self._overlay.show(self._source, box, pixels, "preview", False, **looks)
        if not self.as_labels:
            layer.reset_contrast_limits()

    def _request(self, snapshot: AnySnapshot, box: Box) -> Future[Preview]:
        pixels = np.array(self._source.layer.data[(*start_of(box)[:-2], *box[-2:])])
        return self.run.worker.preview(self.prepare(pixels), snapshot=snapshot)  # type: ignore[arg-type]
