"""The preview layer, and keeping it at the worker's latest snapshot."""

import weakref
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Image, Labels, Layer
from numpy.typing import NDArray

from livetrain._control import Preview
from livetrain.plugin._planes import Index, Planes

if TYPE_CHECKING:
    from livetrain import TrainingWorker

_SOURCE = "livetrain_preview_of"
_GEOMETRY = ("scale", "translate", "rotate", "shear", "affine", "units")


def is_preview(layer: Layer) -> bool:
    """Whether livetrain made this layer to show predictions."""
    return _SOURCE in layer.metadata


def geometry_of(layer: Layer) -> dict[str, Any]:
    """Return the arguments that put a new layer exactly on top of this one."""
    return {name: getattr(layer, name) for name in _GEOMETRY}


def visible_index(viewer: Any, image: Image) -> Index:
    """Return which plane of an image is on show."""
    position = image.world_to_data(viewer.dims.point)
    sizes = Planes.of(image).shape[:-2]
    return tuple(min(max(0, round(at)), n - 1) for at, n in zip(position, sizes, strict=False))


def add_preview(viewer: Any, image: Image, kind: type[Layer], data: Any, **options: Any) -> Layer:
    """Add a preview just above an image, and so under the strokes."""
    layer = kind(
        data,
        name=f"{image.name} preview",
        opacity=0.45 if kind is Labels else 1.0,
        metadata={_SOURCE: weakref.ref(image)},
        **geometry_of(image) | options,
    )
    layers = viewer.layers
    selected = list(layers.selection)
    layers.insert(layers.index(image) + 1, layer)
    layers.selection = selected  # the user may be painting
    return layer


class PreviewFollower:
    """Previews the image's visible plane whenever it or the snapshot has changed.

    GUI thread only. One request is in flight at most, so previews never pile up.
    """

    def __init__(
        self, viewer: Any, worker: "TrainingWorker", image: Image, labels: Labels | None
    ) -> None:
        self._viewer = viewer
        self._worker = worker
        self._image = image
        self._labels = labels
        self._pending: Future[Preview] | None = None
        self._asked: tuple[int, Index, int] | None = None

    def poll(self) -> Preview | None:
        """Show a preview that has arrived, and ask for the next. Raises what ``predict`` did."""
        if self._pending and not self._pending.done():
            return None
        done, self._pending = self._pending, None
        if self._image not in self._viewer.layers:
            return None
        planes = Planes.of(self._image)
        preview = None
        if done and not done.cancelled() and self._asked and self._asked[2] == id(planes.data):
            preview = done.result()
            self._show(preview.output, planes.shape, self._asked[1])
        self._request(planes)
        return preview

    def cancel(self) -> None:
        if self._pending:
            self._pending.cancel()

    def _request(self, planes: Planes) -> None:
        snapshot, index = self._worker.snapshot(), visible_index(self._viewer, self._image)
        wanted = snapshot.id, index, id(planes.data)
        predict = self._worker.task.predict
        if wanted != self._asked and snapshot.step and predict:
            self._asked = wanted
            self._pending = self._worker.preview(
                index,  # the plane is read on the preview thread: it may be lazy, or large
                snapshot=snapshot,
                predict=lambda replica, index: predict(replica, planes.read(index)),
            )

    def _show(self, plane: NDArray[Any], shape: tuple[int, ...], index: Index) -> None:
        layer = self._existing_layer()
        if layer is None:
            layer = add_preview(self._viewer, self._image, Labels, np.zeros(shape, plane.dtype))
        elif layer.data.shape != shape or layer.data.dtype != plane.dtype:
            layer.data = np.zeros(shape, plane.dtype)
        for name in ("scale", "translate"):
            if not np.array_equal(getattr(layer, name), getattr(self._image, name)):
                setattr(layer, name, getattr(self._image, name))
        if self._labels is not None and layer.colormap is not self._labels.colormap:
            layer.colormap = self._labels.colormap
        layer.data[index] = plane
        layer.refresh()

    def _existing_layer(self) -> Labels | None:
        previews = (
            layer
            for layer in self._viewer.layers
            if isinstance(layer, Labels) and is_preview(layer)
        )
        return next((p for p in previews if p.metadata[_SOURCE]() is self._image), None)
