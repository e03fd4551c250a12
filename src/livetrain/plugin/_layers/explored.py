"""The layers of the Explore window: objects in their kinds' or tracks' colours, and regions."""

from typing import Any

import numpy as np
from napari.layers import Tracks, Vectors
from napari.utils import DirectLabelColormap

from livetrain._io.regions import whole
from livetrain._project import KIND_COLOURS, Source, Table, Workbench
from livetrain.plugin._layers.binding import LayerBinding
from livetrain.plugin._layers.overlays import Overlay, add_unselected, is_user_dragging, sides_of

_UNMARKED = "#9aa0a6"


class ExploredLayers:
    def __init__(self, binding: LayerBinding, bench: Workbench) -> None:
        self._binding, self._viewer, self._bench = binding, binding.viewer, bench
        self._overlay: Overlay | None = None
        self._tracks: Any = None
        self._region: Any = None
        self._covered: list[Any] = []
        self._shown: tuple[object, ...] = ()
        self._outlines: tuple[object, ...] = ()

    def draw(self, results: list[Any]) -> None:
        """The layers of the ``results`` are hidden while their objects have other colours here."""
        explorer, source = self._bench.project.explorer, self._bench.project.images.source
        if (
            image := self._binding.layer_of(source.layer if source else None)
        ) is None or not source:
            return self.clear()
        if is_user_dragging():
            return None
        self._draw_region(image)
        table, marking = explorer.live.on_screen if explorer.is_open else None, explorer.marking
        if not table or table.numbers is None or table.numbers.shape != source.shape:
            return self._clear_objects()
        judged = marking.judged.get(table) if marking.kinds.marks else None
        if (shown := (table, id(judged), source)) != self._shown and (
            judged or not marking.kinds.marks
        ):
            self._shown = shown
            self._draw_objects(image, source, table, judged.kinds if judged else None)
            self._draw_tracks(source, table)
        for layer in (
            x for x in results if self._overlay and x is not None and x not in self._covered
        ):
            layer.visible = False
            self._covered.append(layer)
        return None

    def clear(self) -> None:
        self._clear_objects()
        self._binding.remove(self._region)
        self._region, self._outlines = None, ()

    def _clear_objects(self) -> None:
        self._set_overlay(None)
        self._binding.remove(self._tracks)
        self._tracks, self._shown = None, ()

    def _set_overlay(self, overlay: Overlay | None) -> None:
        if self._overlay and overlay != self._overlay:
            self._overlay.remove()
        self._overlay = overlay
        while self._covered and not overlay:
            self._covered.pop().visible = True

    def _draw_objects(self, image: Any, source: Source, table: Table, kinds: Any) -> None:
        looks, values = {}, table.columns.get("track")
        if kinds is not None:
            names = ("", *self._bench.project.explorer.marking.kinds.names)
            values = (kinds[:, None] == np.array(names, object)).argmax(1) + 1
            colours: dict[Any, str] = {None: "transparent"}
            colours.update(enumerate((_UNMARKED, *KIND_COLOURS), 1))
            looks["colormap"] = DirectLabelColormap(color_dict=colours)
        if values is None:
            return self._set_overlay(None)
        role = "tracks" if kinds is None else "kinds"
        self._set_overlay(overlay := Overlay(self._viewer, image, role))
        pixels = np.r_[0, values].astype(np.uint32 if kinds is None else np.uint8)[table.numbers]
        overlay.show(source, whole(source.shape), pixels, role, keep=False, opacity=0.5, **looks)
        return None

    def _draw_tracks(self, source: Source, table: Table) -> None:
        tracks, points = table.columns.get("track"), table.points
        if tracks is None or not len(tracks) or points.shape[1] not in (3, 4):
            self._binding.remove(self._tracks)
            self._tracks = None
            return
        pairs = zip(tracks.tolist(), table.columns["parent_track"].tolist(), strict=True)
        graph = {track: [int(parent)] for track, parent in pairs if parent > 0}
        if self._tracks is not None and self._tracks in self._viewer.layers:
            self._tracks.data, self._tracks.graph = np.c_[tracks, points], graph
        else:
            place = {name: source.geometry[name] for name in ("scale", "translate")}
            layer = Tracks(np.c_[tracks, points], graph=graph, name="tracks", **place)
            self._tracks = add_unselected(self._viewer, layer)

    def _draw_region(self, image: Any) -> None:
        outlines = self._bench.project.explorer.outlines
        if (shown := (outlines, id(image))) == self._outlines:
            return
        self._binding.remove(self._region)
        self._region, self._outlines = None, shown
        if outlines:
            layer = Vectors(
                np.concatenate(list(map(sides_of, outlines))),
                name="region",
                scale=image.scale[-2:],
                translate=image.translate[-2:],
                edge_color="white",
                edge_width=max(image.data.shape[: image.ndim][-2:]) / 300,
                vector_style="line",
            )
            self._region = add_unselected(self._viewer, layer)
