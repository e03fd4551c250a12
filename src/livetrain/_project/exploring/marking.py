"""Marking objects with kinds, and giving all others theirs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._drawing.uncertainty import Place
from livetrain._measuring.kinds import Kinds, Mark, features_of
from livetrain._project.images.image import ImageSource
from livetrain._project.messages import Messages
from livetrain._project.results.tables import LiveTables, Table, measured_again
from livetrain._project.scheduler import Scheduler
from livetrain._project.storage.record import ProjectRecord

_KEY = "kinds"
KIND_COLOURS = "#ff5000", "#00c0e5", "#e040e0", "#70d020", "#ffd000", "#8060ff"


class Judged(NamedTuple):
    """Each row's kind, which is "" until two kinds have marks, and how certain that is."""

    kinds: NDArray[Any]
    certainty: NDArray[np.float64]


class Marking:
    """``chosen`` is the number of the kind that a click gives. ``version`` counts the changes."""

    def __init__(
        self,
        record: ProjectRecord,
        images: ImageSource,
        live: LiveTables,
        scheduler: Scheduler,
        messages: Messages,
    ) -> None:
        self.chosen = self.version = 0
        self.judged: dict[Table, Judged] = {}
        self._record, self._images, self._live, self._scheduler = record, images, live, scheduler
        self._messages = messages
        self._asked: tuple[int, Kinds | None] = -1, None
        self._offered = set[tuple[str, tuple[int, ...]]]()

    @property
    def kinds(self) -> Kinds:
        return self._record.kinds

    @property
    def is_up_to_date(self) -> bool:
        return self._asked == (self._live.version, self.kinds) and _KEY not in self._scheduler

    def add_kind(self) -> None:
        names = self.kinds.names
        new = next(x for n in count(1) if (x := f"kind {n}") not in names)
        self._record.kinds, self.chosen = replace(self.kinds, names=(*names, new)), len(names)

    def rename(self, number: int, name: str) -> None:
        old, kinds = self.kinds.names[number], self.kinds
        if not (name := " ".join(name.split())) or name in set(kinds.names) - {old}:
            raise BadInput("Each kind needs a name of its own. Type another.")
        names = tuple(name if x == old else x for x in kinds.names)
        marks = tuple(replace(x, kind=name) if x.kind == old else x for x in kinds.marks)
        self._record.kinds = replace(kinds, names=names, marks=marks)

    def mark(self, point: Sequence[int]) -> None:
        """Give an object the chosen kind. If it has that mark already, take it away."""
        if not (table := self._live.on_screen):
            raise BadInput("The objects of this image are not measured yet. Wait a moment.")
        if (row := table.row_at(point := tuple(point))) is None:
            raise BadInput("There is no object there. Click inside one.")
        kind, marks = self.kinds.names[self.chosen], self.kinds.marks
        own = [x for x in marks if x.image == table.digest and table.row_at(x.point) == row]
        marks = tuple(x for x in marks if x not in own)
        if not any(x.kind == kind for x in own):
            table.marked[point] = row
            new = Mark(kind, table.digest, point)
            marks += (new.of_row(table.columns, row, table.ring),)
        self._record.kinds = replace(self.kinds, marks=marks)
        self._images.note_explored()

    def ask_to_drop_marks(self) -> None:
        text = "Drop the marks of all kinds, on all images? This cannot be undone."
        self._messages.confirm(text, "Drop them", self._drop_marks, "Leave them")

    def _drop_marks(self) -> None:
        self._record.kinds = replace(self.kinds, marks=())

    def go_to_least_sure(self) -> None:
        """Each is offered once."""
        choices = (
            (
                self.judged[table].certainty[row],
                image,
                (table.digest, tuple(table.points[row].tolist())),
            )
            for image, table in self._live.tables.items()
            if table in self.judged and self.kinds.is_learnt
            for row in self.judged[table].certainty.argsort()[: len(self._offered) + 1]
        )
        fresh = (each for each in choices if each[2] not in self._offered)
        if not (found := min(fresh, key=lambda each: each[0], default=None)):
            raise BadInput("Mark some objects of two kinds first.")
        self._offered.add(found[2])
        self._images.go_to(found[1], Place(1.0, found[2][1]))

    def poll(self) -> None:
        if _KEY in self._scheduler or self._asked == (self._live.version, self.kinds):
            return
        tables = list(self._live.tables.values())
        marks = measured_again(self.kinds.marks, tables)
        self._record.kinds = kinds = replace(self.kinds, marks=marks)
        if self._live.waiting and any(x.ring not in (0, y.ring) for x in marks for y in tables[:1]):
            return
        known = self.judged if kinds == self._asked[1] else {}
        self._asked = self._live.version, kinds
        self._scheduler.submit(_KEY, partial(_judge, kinds, tables, known), self._take)

    def _take(self, judged: dict[Table, Judged]) -> None:
        self.judged, self.version = judged, self.version + 1


def _judge(
    kinds: Kinds, tables: Sequence[Table], known: dict[Table, Judged]
) -> dict[Table, Judged]:
    """Tables with the same columns are judged at once, which is far quicker. Blocks."""
    judged, groups = dict[Table, Judged](), dict[object, list[Table]]()
    for table in (table for table in tables if table not in known):
        groups.setdefault((*table.columns["unit"][:1], *table.columns), []).append(table)
    for group in groups.values():
        ends = np.cumsum([len(table.points) for table in group])
        found, certainty = np.full(ends[-1], "", object), np.zeros(ends[-1])
        if kinds.is_learnt and all(map(kinds.fits, group[0].columns["unit"][:1])):
            kinds.check_ring(group[0].ring)
            names = features_of(group[0].columns)
            found, certainty = kinds.judge(
                {x: np.concatenate([y.columns[x] for y in group]) for x in names}
            )
        parts = map(Judged, np.split(found, ends[:-1]), np.split(certainty, ends[:-1]))
        judged |= dict(zip(group, parts, strict=True))
    for table, own in judged.items():
        kinds.overrule(table.digest, table.marked.get, *own)
    return {table: judged.get(table) or known[table] for table in tables}
