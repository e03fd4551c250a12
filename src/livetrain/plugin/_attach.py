"""A dock for the user's own worker, previewed on a layer."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from napari.layers import Image, Labels, Shapes
from numpy.typing import NDArray
from qtpy.QtCore import QTimer

from livetrain._control import BadInput, Preview, State
from livetrain._imaging.regions import Box, shape_of, start_of, whole
from livetrain.plugin._controls import text_label
from livetrain.plugin._layers import Source, finest
from livetrain.plugin._outputs import as_batch, as_plane
from livetrain.plugin._overlays import Overlay
from livetrain.plugin._view import middle_of, rectangle_box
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

    GUI thread; never blocks. The worker stays yours: to start, and to stop or close.

    Parameters
    ----------
    image : Image layer, optional
        Its visible plane is previewed. Without it there are only the curves and findings.
    region : Shapes layer, optional
        The preview keeps to the bounding box of its last shape, and follows as that is dragged.
    every : int
        Epochs between previews. A pause and the finish are always shown.
    prepare : callable, optional
        ``prepare(crop)`` runs on the GUI thread, and returns the ``x`` for ``predict``. The
        default is a float32 tensor of shape (1, channels, Y, X).
    output : {"labels", "image"}
        As labels, several channels give their argmax, and one of floats is thresholded.
    """
    if not isinstance(image, Image | None) or not isinstance(region, Shapes | None):
        raise BadInput("image must be an Image layer, and region a Shapes layer, not their data.")
    if not isinstance(every, int) or every < 1:
        raise BadInput(f"every={every!r} is no number of epochs. Use 1 or more.")
    if output not in ("labels", "image"):
        raise BadInput(f"output={output!r} is unknown. Use 'labels' or 'image'.")
    panel = TrainingPanel(worker)
    if image is not None:
        prepare = prepare or partial(as_batch, rgb=image.rgb)
        previews = _Previews(viewer, worker, image, region, every, prepare, output == "labels")
        message, timer = text_label(), QTimer(panel)
        panel.layout().insertWidget(1, message)

        def poll() -> None:
            try:
                if panel.parent() is None:  # the dock has been closed
                    timer.stop()
                elif preview := previews.poll():
                    message.setText(f"The preview shows epoch {preview.epoch}.")
            except Exception as error:
                message.setText(f"The preview failed. {type(error).__name__}: {error}")

        timer.timeout.connect(poll)
        timer.start(_POLL_MS)
    names = ("Training" if n == 1 else f"Training {n}" for n in count(1))
    name = next(name for name in names if name not in viewer.window.dock_widgets)
    viewer.window.add_dock_widget(panel, name=name)
    return panel


class _Previews:
    """Keeps one request in flight, for the latest due snapshot and the present crop."""

    def __init__(
        self,
        viewer: Any,
        worker: "TrainingWorker",
        image: Image,
        region: Shapes | None,
        every: int,
        prepare: Callable[[NDArray[Any]], Any],
        as_labels: bool,
    ) -> None:
        self._viewer, self._worker, self._source = viewer, worker, Source([image])
        self._region, self._every, self._prepare = region, every, prepare
        self._as_labels = as_labels
        self._overlay: Overlay | None = None
        self._asked: object = None
        self._pending: tuple[Future[Preview], Box] | None = None

    def poll(self) -> Preview | None:
        image, worker = self._source.layer, self._worker
        if image not in self._viewer.layers or (self._pending and not self._pending[0].done()):
            return None
        done, self._pending = self._pending, None
        if done:
            preview, box = done[0].result(), done[1]
            self._show(as_plane(preview.output, shape_of(box)[-2:], labels=self._as_labels), box)
            return preview
        snapshot, box = worker.snapshot(), self._box()
        is_moving = worker.status.state in (State.RUNNING, State.PAUSING)
        wanted = (snapshot.epoch // self._every, None if is_moving else snapshot.id), box
        if wanted != self._asked:
            self._asked = wanted
            pixels = np.array(finest(image)[(*start_of(box)[:-2], *box[-2:])])
            self._pending = worker.preview(self._prepare(pixels), snapshot=snapshot), box
        return None

    def _box(self) -> Box:
        """Return the region in one plane along the last two axes, whichever are on show."""
        box = rectangle_box(self._viewer, self._source, self._region)
        has_region = self._region is not None and len(self._region.data)
        plane = box[-2:] if has_region else whole(self._source.shape[-2:])
        return *middle_of(box[:-2], (1,) * len(box[:-2])), *plane

    def _show(self, plane: NDArray[Any], box: Box) -> None:
        if self._overlay is None:
            kind, looks = (
                (Labels, {"opacity": 0.45})
                if self._as_labels
                else (Image, {"rgb": plane.ndim == 3})
            )
            self._overlay = Overlay(
                self._viewer, self._source, f"preview {id(self)}", kind, **looks
            )
            self._overlay.name = "preview"
        layer = self._overlay.show(box, plane.reshape(*shape_of(box), *plane.shape[2:]), keep=False)
        if not self._as_labels:
            layer.reset_contrast_limits()
