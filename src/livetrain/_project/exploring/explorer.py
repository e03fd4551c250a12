"""What the user has set up in the Explore window, and its tools."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from livetrain._control import BadInput
from livetrain._drawing.uncertainty import Place
from livetrain._measuring.conditions import fields_of
from livetrain._project.exploring.marking import Marking
from livetrain._project.exploring.plotting import IMAGE, KIND, Plot, columns_of, plot_of
from livetrain._project.images.image import ImageSource
from livetrain._project.messages import Messages, text_of
from livetrain._project.results.basis import Basis
from livetrain._project.results.labelling import Experiment
from livetrain._project.results.others import OtherModel, name_of_model, place_of_model
from livetrain._project.results.tables import LiveTables
from livetrain._project.scheduler import Scheduler
from livetrain._project.settings import Settings
from livetrain._project.storage.record import Outline, ProjectRecord, Region
from livetrain._project.storage.store import ProjectStore
from livetrain._project.training.training import START

MARK, REGION = "Mark", "Region"  # its tools
_PLOTTING = "plotting"
_REST = 3  # times the length of the last plot


class Explorer:
    """The tables are kept while it ``is_open``, and while there are marks, which need their rows.

    ``models`` names all the project's models, and ``axes`` the two that are plotted.
    """

    def __init__(
        self,
        record: ProjectRecord,
        store: ProjectStore,
        models: Sequence[str],
        images: ImageSource,
        live: LiveTables,
        settings: Settings,
        scheduler: Scheduler,
        messages: Messages,
    ) -> None:
        self.is_open, self.models, self.model = False, models, name_of_model(store.path)
        self.live = live
        self.marking = Marking(record, images, self.live, scheduler, messages)
        self.axes, self.columns = [IMAGE, ""], list[str]()
        self.plot: Plot | None = None
        self._record, self._images, self._settings = record, images, settings
        self._scheduler, wait = scheduler, partial(scheduler.drain, None, START)
        others = (name for name in models if name != self.model)
        self._others = {
            name: OtherModel(place_of_model(store.path, name), images, wait) for name in others
        }
        self._plotted: tuple[object, ...] = ()

    @property
    def outlines(self) -> Sequence[Outline]:
        """Those of the image on screen, or else of an earlier one of its name."""
        regions = self._record.regions
        named = (x for x in regions.values() if x.image and x.image == self._place)
        region = regions.get(self._key or "") or next(named, None)
        return region.outlines if region else ()

    @property
    def groupings(self) -> list[str]:
        fields = () if isinstance(found := self._fields(""), str) else found
        return [IMAGE, *fields, *[KIND] * self.marking.kinds.is_learnt]

    @property
    def name_preview(self) -> str:
        """How the pattern reads the current image's name."""
        name = self._images.current.name if self._images.current else ""
        if isinstance(fields := self._fields(name), str):
            return fields
        found = ", ".join(f"{field} is {value}" for field, value in fields.items() if value)
        return f"{name}: {found or 'it does not fit'}" if fields else name

    def experiment(self, basis: Basis) -> Experiment:
        settings, kinds = self._settings, self.marking.kinds
        measuring = replace(basis.measuring, names=settings.names)
        if measuring.as_objects:
            learnt = kinds if kinds.is_learnt else None
            measuring = replace(measuring, ring=settings.ring, track=settings.track, kinds=learnt)
        inside, within = (
            [x for name, x in self._others.items() if settings.others.get(name) == role]
            for role in ("inside", "within")
        )
        return Experiment(measuring, inside, within, self._record.regions)

    def use(self, tool: str, line: Sequence[Sequence[float]]) -> None:
        pixels = np.round(line).astype(int)
        if tool == MARK:
            return self.marking.mark(pixels[0].tolist())
        if np.ptp(pixels[:, -2:], axis=0).min() < 2:
            raise BadInput("Drag all around the region.")
        known = self.outlines if self._key in self._record.regions else ()
        return self.set_outlines([*known, list(map(tuple, pixels[:, -2:].tolist()))])

    def set_outlines(self, outlines: Sequence[Outline]) -> None:
        if not (key := self._key or "") and outlines:
            raise BadInput("This image is not measured yet. Wait a moment.")
        regions = {  # the image that had this name may still be there, under another
            other: Region(image=None, outlines=x.outlines) if x.image == self._place else x
            for other, x in self._record.regions.items()
        } | {key: Region(image=self._place, outlines=list(outlines))}
        self._record.regions = {key: own for key, own in regions.items() if own.outlines}
        self._images.note_explored()

    def go_to_point(self, number: int) -> None:
        if self.plot and (place := self.plot.places[number])[0] in self._images.with_results:
            self._images.go_to(place[0], Place(1.0, place[1]))

    def poll(self, basis: Basis, *, has_results: bool) -> None:
        live, marking = self.live, self.marking
        is_wanted = has_results and not self._settings.makes_images
        is_wanted = is_wanted and bool(self.is_open or marking.kinds.marks)
        live.want(self.experiment(basis) if is_wanted else None, marking.kinds.marks)
        marking.poll()
        pattern = "" if isinstance(self._fields(""), str) else self._settings.names
        wanted = live.version, marking.version, pattern, *self.axes
        rest = _REST * (wanted[2:] == self._plotted[2:])  # the user does not wait
        is_due = self.is_open and wanted != self._plotted
        if is_due and self._scheduler.has_rested(_PLOTTING, times=rest):
            self._plotted, self.columns = wanted, columns_of(live.tables)
            if self.columns and self.axes[1] not in self.columns:
                self.axes[1] = next(x for x in self.columns if x in ("area", "volume"))
            if self.columns and self.axes[0] not in (*self.groupings, *self.columns):
                self.axes[0] = IMAGE
            tables, names = dict(live.tables), marking.kinds.names
            work = partial(plot_of, tables, marking.judged, names, pattern, *self.axes)
            self._scheduler.submit(
                _PLOTTING, work if tables else lambda: None, partial(setattr, self, "plot")
            )

    @property
    def _place(self) -> tuple[str, int] | None:
        return (image.name, image.series) if (image := self._images.current) else None

    @property
    def _key(self) -> str | None:
        images = self._images
        table = self.live.tables.get(images.current) if images.current else None
        return images.key or (table.key if table else None)

    def _fields(self, name: str) -> dict[str, str] | str:
        try:
            return fields_of(self._settings.names, name)
        except BadInput as error:
            return text_of(error)
