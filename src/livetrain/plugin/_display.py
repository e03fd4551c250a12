"""What the viewer shows of one run: previews of its present, and of a chosen past."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from napari.layers import Shapes

from livetrain._control import State
from livetrain._imaging.regions import shape_of, start_of, whole
from livetrain.plugin._following import Followed
from livetrain.plugin._launch import Launch
from livetrain.plugin._layers import Pair, Source
from livetrain.plugin._models import Model, Snapped
from livetrain.plugin._overlays import Overlay
from livetrain.plugin._preview import Previews, Wish
from livetrain.plugin._settings import PreviewSettings
from livetrain.plugin._view import middle_of, rectangle_box, slice_box, visible_part

_QUICK_PIXELS = 512**2  # so small a slice is previewed at once, whatever part is visible
_REGION = "preview region"


class Display:
    """Decides which weights to preview where. GUI thread only."""

    def __init__(
        self,
        viewer: Any,
        run: Launch | Followed,
        pairs: Sequence[Pair],
        settings: PreviewSettings,
        *,
        is_new: bool,
    ) -> None:
        self.run = run
        self.pairs = pairs
        self._viewer = viewer
        self._settings = settings
        self._model: Model | None = None
        self._demanded: dict[Pair, Wish] = {}
        self._present = self._previews("preview")
        self._past = self._previews("past")
        self._is_demanded = False
        self._failure: Exception | None = None
        for emitter, previews in self._moves():
            emitter.connect(previews.start_over)
        for previews in self._present.values() if is_new else ():
            previews.overlay.blank()  # it shows another run's network

    @property
    def problem(self) -> Exception | None:
        """Why there is no up-to-date preview."""
        failures = (self._failure, *(previews.problem for previews in self._present.values()))
        if (failure := next(filter(None, failures), None)) and not hasattr(failure, "__notes__"):
            failure.add_note("The preview failed.")
        return failure

    def demand(self) -> None:
        """Preview the latest weights on the present view."""
        self._is_demanded = True

    def latest(self) -> Model | None:
        if isinstance(self.run, Followed):
            return self.run.model
        snapshot = self.run.worker.snapshot()
        return Snapped(self.run.worker, snapshot) if snapshot.step or self._model else None

    def poll(self, past: Model | None) -> None:
        """Move the previews on."""
        try:
            self._poll(past)
            self._failure = None
        except Exception as failure:
            self._failure = self._failure if repr(self._failure) == repr(failure) else failure

    def _poll(self, past: Model | None) -> None:
        if self._is_demanded:
            self._is_demanded, self._model = False, self.latest()
            self._demanded = {pair: self._wish(pair.source) for pair in self._shown()}
            for previews in self._present.values():
                previews.start_over()
        every, latest, model = self._settings.every.value(), self.latest(), self._model
        is_due = every and latest and (not model or latest.epoch // every != model.epoch // every)
        if is_due or (every and not self._is_moving()):
            model = self._model = latest
        for pair in self._shown():
            wish = self._wish(pair.source) if every else self._demanded.get(pair)
            if model and wish:
                self._present[pair].poll(model, wish)
            if past:
                self._poll_past(self._past[pair], past, self._wish(pair.source))
        if past is None and any(previews.epoch is not None for previews in self._past.values()):
            self._forget_past()

    def describe(self) -> str:
        """Say what the previews show."""
        present, past = (
            [p for p in each.values() if p.epoch is not None and p.overlay.layer]
            for each in (self._present, self._past)
        )
        if not self._shown():
            return "No image of this run is on show, so there is no preview."
        if not present:
            is_asked = self._settings.every.value() or self._demanded
            is_coming = is_asked and self._is_moving()
            return "A preview comes after this epoch." if is_coming else "See Preview > Update now."
        text = f"The preview shows epoch {max(p.epoch or 0 for p in present)}."
        if past:
            text += f" The outlines show epoch {past[0].epoch}."
        if any(previews.is_partial for previews in present):
            text += " It covers the middle of the view: zoom in, or see Use for all of the image."
        return text

    def close(self) -> None:
        self._forget_past()
        for emitter, previews in self._moves():
            emitter.disconnect(previews.start_over)
        for previews in self._present.values():
            previews.close()

    def _moves(self) -> list[tuple[Any, Previews]]:
        return [
            (getattr(pair.source.layer.events, name), previews)
            for pair, previews in self._present.items()
            for name in ("scale", "translate", "rotate", "shear", "affine")
        ]

    def _previews(self, role: str) -> dict[Pair, Previews]:
        viewer, recipe = self._viewer, self.run.recipe
        return {
            pair: Previews(viewer, pair, recipe, Overlay(viewer, pair.source, role, opacity=0.45))
            for pair in self.pairs
            if recipe
        }

    def _shown(self) -> list[Pair]:
        """Return the pairs whose image is in the viewer; of several, only the visible ones."""
        there = [pair for pair in self._present if pair.source.layer in self._viewer.layers]
        return there if len(there) == 1 else [p for p in there if p.source.layer.visible]

    def _is_moving(self) -> bool:
        moving = State.RUNNING, State.PAUSING
        return isinstance(self.run, Followed) or self.run.worker.status.state in moving

    def _wish(self, source: Source) -> Wish:
        viewer, region = self._viewer, self._settings.region.currentData()
        if region == "rectangle":
            first = rest = rectangle_box(viewer, source, _region_layer(viewer))
        else:
            plane = slice_box(viewer, source)
            is_quick = math.prod(shape_of(plane)) <= _QUICK_PIXELS
            first = plane if is_quick else visible_part(viewer, source, plane)
            rest = whole(source.shape) if region == "whole" else plane
        return Wish(first, rest, self._settings.doubt.isChecked())

    def _poll_past(self, previews: Previews, past: Model, wish: Wish) -> None:
        previews.overlay.name = f"at epoch {past.epoch}"
        previews.poll(past, Wish(wish.first, wish.first))
        contour = int(self._viewer.dims.ndisplay == 2)  # napari draws none in its 3D view
        if (layer := previews.overlay.layer) is not None and layer.contour != contour:
            layer.contour, layer.opacity = contour, 1.0 if contour else 0.45

    def _forget_past(self) -> None:
        for previews in self._past.values():
            previews.close()
            previews.overlay.remove()
        self._past = self._previews("past")


def offer_rectangle(viewer: Any, source: Source) -> None:
    """Add a rectangle in the middle of the view, ready to be dragged, unless there is one."""
    if _region_layer(viewer) is None:
        view = visible_part(viewer, source, slice_box(viewer, source))[-2:]
        box = middle_of(view, [min(512, max(1, side // 2)) for side in shape_of(view)])
        corners = np.array([start_of(box), np.add(start_of(box), shape_of(box))])
        geometry = {key: source.geometry[key][-2:] for key in ("scale", "translate")}
        looks = {"face_color": "transparent", "edge_color": "yellow"}
        viewer.add_shapes([corners], name=_REGION, **geometry, **looks).mode = "select"


def _region_layer(viewer: Any) -> Shapes | None:
    shapes = [layer for layer in viewer.layers if isinstance(layer, Shapes)]
    return next((layer for layer in shapes if layer.name == _REGION), None)
