"""Previewing a run on the plane in view, or the slices around it, in a layer for each output."""

import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Image, Labels, Shapes
from numpy.typing import NDArray

from livetrain._control import AnySnapshot, BadInput, Preview, run_into
from livetrain._io.regions import Box, around, middle_of, shape_of, start_of, whole
from livetrain._project import PreviewController, PreviewPlan, Source
from livetrain._runs.handles import RunHandle
from livetrain.plugin._layers.binding import LayerBinding
from livetrain.plugin._layers.overlays import Overlay
from livetrain.plugin._layers.view import rectangle_box, slice_box
from livetrain.plugin._own_model.networks import Networks, forward
from livetrain.plugin._own_model.outputs import as_labels, maps_in
from livetrain.plugin._own_model.tiling import MARGIN, Maps, Tiler

_SLAB = 32  # slices
_MAX_LAYERS = 8


@dataclass(eq=False)
class OwnPreview:
    """It takes the last axes of the layers, whichever are shown. For the GUI thread."""

    viewer: Any
    run: RunHandle
    networks: Networks
    images: Sequence[Image]
    region: Shapes | None
    prepare: Callable[[NDArray[Any]], Any] | None
    as_labels: bool

    def __post_init__(self) -> None:
        self.controller = PreviewController(self._request)
        self._drawing = run_into(Future[None](), lambda: None)
        self._past: Future[AnySnapshot] | None = None
        self._binding, self._tiler, first = LayerBinding(self.viewer), Tiler(), self.images[0]
        channels, shape = self.networks.channels, first.data.shape
        self._ndim = min(self.networks.ndim, first.ndim) if self.prepare else self.networks.ndim
        may_have_one = not (self.prepare or first.rgb) and len(self.images) == 1
        lead = shape[: first.ndim - self._ndim] if may_have_one else ()
        self._channel_axis = next((n for n, x in enumerate(lead) if 1 < x == channels), None)
        layers = list(map(self._binding.model_of, self.images))
        self._source = Source(layers, channels_first=self._channel_axis == 0)
        self._checksum: int | None = None
        self._logits = set[str]()  # the outputs that have shown a value that is no probability
        for image in self.images:
            image.events.set_data.connect(self._on_refresh)

    def show_epoch(self, epoch: int | None) -> None:
        """Stay with a kept epoch, or with None follow the run again."""
        self._past = None if epoch is None else self.run.snapshot(epoch)
        if epoch is None:
            self.controller.snapshot = None

    def poll(self, every: int) -> None:
        """Show a preview that has arrived. Raises for as long as the preview fails."""
        source, box = self._source, self._box()
        self.run.refresh()
        if self._past is None:
            self.controller.follow(self.run.latest_snapshot, self.run.status.state, every)
        elif self._past.done():
            self.controller.snapshot = self._past.result()
        if self._checksum is None:  # pixels may have been edited in place
            is_quick = all(isinstance(layer.data, np.ndarray) for layer in source.layers)
            self._checksum = zlib.crc32(np.stack(self._read(box)).tobytes()) if is_quick else 0
        inputs = [layer.revision for layer in source.layers], box, self._checksum
        if arrived := self.controller.poll(PreviewPlan(box, inputs, shape=source.shape)):
            self._drawing = run_into(Future(), partial(self._draw, *arrived))
        self._drawing.result()

    def _on_refresh(self) -> None:
        self._checksum = None

    def _box(self) -> Box:
        shape, image = self._source.shape, self.images[0]
        if len(shape) < self._ndim:
            raise BadInput("The model takes volumes, and the image is a plane. Choose a stack.")
        box = slice_box(self.viewer, image, self._source)
        box = *middle_of(box[:-2], (1,) * len(box[:-2])), *whole(shape[-2:])
        box = rectangle_box(self.viewer, image, box, self.region)
        if self._ndim == 2:
            return box
        # Slabs overlap by half, so that the plane in view has slices on both sides.
        first = box[-3].start // (_SLAB // 2) * (_SLAB // 2) - _SLAB // 4
        first = max(0, min(first, shape[-3] - _SLAB))
        return *box[:-3], slice(first, min(first + _SLAB, shape[-3])), *box[-2:]

    def _request(self, snapshot: AnySnapshot, box: Box) -> Future[Preview]:
        ndim, own, tiler = self._ndim, self.networks.predict, self._tiler
        may_cut = not (own or self.prepare)
        margin = MARGIN[ndim] if may_cut else ()
        source, inner, _ = around(box[-ndim:], self._source.shape[-ndim:], margin)
        crops, core = self._read((*start_of(box)[:-ndim], *source)), shape_of(inner)
        if self.prepare:
            x = self.prepare(crops[0] if len(crops) == 1 else np.stack(crops))
        else:
            x = self._as_batch(crops)

        def call(network: Any, x: Any) -> Maps:
            run = partial(own or forward, network)
            if hasattr(x, "detach") and tuple(x.shape[2:]) == shape_of(source):
                maps = tiler.run(run, x, inner, may_cut=not own)
            else:
                maps = maps_in(run(x), core)
            return {name: self._shown(name, each) for name, each in maps.items()}

        return self.networks.previews.request(snapshot, x, call)

    def _read(self, box: tuple[Any, ...]) -> list[NDArray[Any]]:
        layers, axis = self._source.layers, self._channel_axis
        if axis is None:
            return [np.array(layer.data[box]) for layer in layers]
        after = box[axis + 1 :] if axis else box  # only a first axis is not among the source's
        return [
            np.array(layers[0].data[*box[:axis], n, *after]) for n in range(layers[0].shape[axis])
        ]

    def _as_batch(self, crops: list[NDArray[Any]]) -> Any:
        """Return a float32 tensor with the axes (1, channels, ...), and the values unchanged."""
        import torch

        is_rgb = self._source.layer.rgb
        channels = np.moveaxis(crops[0][..., :3], -1, 0) if is_rgb else np.stack(crops)
        wanted = len(channels) if self.networks.predict else self.networks.channels or len(channels)
        if (len(channels), wanted) == (1, 3):
            channels = channels.repeat(3, axis=0)
        elif is_rgb and wanted == 1:
            channels = channels.mean(axis=0, keepdims=True)
        return torch.from_numpy(np.ascontiguousarray(channels, np.float32))[None]

    def _shown(self, name: str, maps: NDArray[Any]) -> NDArray[Any]:
        if not self.as_labels:
            return maps
        if maps.min() < 0 or maps.max() > 1:
            self._logits.add(name)
        return as_labels(maps, are_logits=name in self._logits)[None]

    def _draw(self, box: Box, preview: Preview) -> None:
        parts = {}
        for number, (name, maps) in enumerate(preview.output.items()):
            title = f"preview {name}" if number else "preview"
            if len(maps) == 3 and len(self.images) == 1 and self._channel_axis is None:
                parts[title] = np.moveaxis(maps, 0, -1)
            else:
                parts |= {f"{title}, {n + 1}" if n else title: x for n, x in enumerate(maps)}
        for title, pixels in list(parts.items())[:_MAX_LAYERS]:
            kind, colours = Labels if self.as_labels else Image, pixels.shape[self._ndim :]
            overlay = Overlay(self.viewer, self.images[0], f"{title} {id(self)}", kind)
            looks: Any = {"opacity": 0.45} if self.as_labels else {"rgb": bool(colours)}
            layer = overlay.show(
                self._source, box, pixels.reshape(*shape_of(box), *colours), title, False, **looks
            )
            if not self.as_labels:
                layer.reset_contrast_limits()
