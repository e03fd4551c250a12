"""A dock for the user's own worker, previewed on a layer."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from napari.layers import Image, Labels, Layer, Shapes
from numpy.typing import NDArray
from qtpy.QtCore import QTimer

from livetrain._control import BadInput, Preview, State
from livetrain.plugin._form import text_label
from livetrain.plugin._outputs import as_batch, as_plane
from livetrain.plugin._planes import Index, Planes
from livetrain.plugin._preview import add_preview, visible_index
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


@dataclass(frozen=True)
class _Crop:
    index: Index
    start: tuple[int, int]
    shape: tuple[int, int]


@dataclass
class _Previews:
    """Keeps one request in flight, for the latest due snapshot and the present crop."""

    viewer: Any
    worker: "TrainingWorker"
    image: Image
    region: Shapes | None
    every: int
    prepare: Callable[[NDArray[Any]], Any]
    as_labels: bool
    _asked: object = None
    _pending: tuple[Future[Preview], _Crop] | None = None
    _layer: Layer | None = None

    def poll(self) -> Preview | None:
        if self.image not in self.viewer.layers or (self._pending and not self._pending[0].done()):
            return None
        done, self._pending = self._pending, None
        if done:
            preview = done[0].result()
            self._show(as_plane(preview.output, done[1].shape, labels=self.as_labels), done[1])
            return preview
        snapshot, crop = self.worker.snapshot(), self._crop()
        is_moving = self.worker.status.state in (State.RUNNING, State.PAUSING)
        wanted = (snapshot.epoch // self.every, None if is_moving else snapshot.id), crop
        if wanted != self._asked:
            self._asked = wanted
            window = (slice(a, a + n) for a, n in zip(crop.start, crop.shape, strict=True))
            pixels = np.array(Planes.of(self.image).data[(*crop.index, *window)])
            if not pixels.size:
                raise BadInput("The region lies outside the image. Drag it back.")
            self._pending = self.worker.preview(self.prepare(pixels), snapshot=snapshot), crop
        return None

    def _crop(self) -> _Crop:
        size = np.array(Planes.of(self.image).shape[-2:])
        low, high = np.zeros(2), size
        if self.region is not None and len(self.region.data):
            world = (self.region.data_to_world(corner) for corner in self.region.data[-1])
            lead = tuple(self.viewer.dims.point[:-2])
            corners = np.array([self.image.world_to_data((*lead, *w[-2:]))[-2:] for w in world])
            low, high = (np.clip(c.round(), 0, size) for c in (corners.min(0), corners.max(0)))
        (top, left), (height, width) = np.array([low, high - low], int).tolist()
        return _Crop(visible_index(self.viewer, self.image), (top, left), (height, width))

    def _show(self, plane: NDArray[Any], crop: _Crop) -> None:
        image, layer = self.image, self._layer
        data = plane.reshape(*(1 for _ in crop.index), *plane.shape)
        translate = image.translate + image.rotate @ (image.scale * (*crop.index, *crop.start))
        if layer is not None and layer in self.viewer.layers:
            layer.data, layer.translate = data, translate
            if not self.as_labels:
                layer.reset_contrast_limits()
        elif self.as_labels:
            self._layer = add_preview(self.viewer, image, Labels, data, translate=translate)
        else:
            options = {"translate": translate, "rgb": plane.ndim == 3}
            self._layer = add_preview(self.viewer, image, Image, data, **options)
