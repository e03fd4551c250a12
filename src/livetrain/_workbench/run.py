"""The run that the dock shows, and the way from the user's strokes into it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from livetrain._control import BadInput, RunHandle, State
from livetrain._imaging.examples import Example
from livetrain._imaging.regions import box_at, padded
from livetrain._jobs import RecipeRun
from livetrain._workbench.layers import LabelsLayer, Pair
from livetrain._workbench.reopening import described
from livetrain._workbench.selection import Selection
from livetrain._workbench.strokes import Captured, PieceKey, StrokeStore
from livetrain.recipes import RecipeConfig


@dataclass(eq=False)
class DockRun:
    """A run with its layers."""

    handle: RunHandle
    config: RecipeConfig | None  # None if it is of the user's own model
    pairs: Sequence[Pair]
    trainer: RecipeRun | None = None  # the handle, if this dock trains the run
    strokes: StrokeStore | None = None  # if it learns from the pairs' labels
    obstacle: str = ""  # why it cannot be continued here
    notes: Sequence[str] = ()
    brings_layers: bool = False  # its pairs are from the disk, and not yet open
    _learnt: dict[PieceKey, Example] | None = None
    _is_set_aside: bool = False

    def __post_init__(self) -> None:
        self._learnt = self.strokes.pieces if self.strokes else None

    @property
    def is_live(self) -> bool:
        """Whether it has not finished, here or in another process."""
        return self.handle.status.state is not State.FINISHED

    def take_strokes(self, captured: Sequence[Captured]) -> list[str]:
        """Give the worker what has changed in the layers, save it, and return notes. Blocks."""
        strokes, new = self.strokes, []
        assert strokes
        assert self.trainer
        if strokes.read(captured) and not self.is_live and not self._is_set_aside:
            self._is_set_aside = True
            self._write(strokes.set_aside)
        try:
            if self.is_live and strokes.pieces != self._learnt:
                new, self._learnt = self.trainer.set_examples(strokes.examples), strokes.pieces
                self.handle.history.mark(self.handle.status.step, "strokes")
        finally:
            self._write(strokes.save)
        if strokes.has_unusable:
            raise BadInput(
                "Some strokes are outside the parts of the image that the run has kept, and are "
                "not used. Press Stop, open the image and choose it, then press Continue."
            )
        return [f"Now also learning label {', '.join(map(str, new))}."] if new else []

    def replaces(self, last: "DockRun") -> bool:
        """Whether this is a new run that saves all the strokes which the last one was saving."""
        has_all = {pair.labels for pair in last.pairs} <= {pair.labels for pair in self.pairs}
        return has_all and self.handle.folder not in (None, last.handle.folder)

    def restore_saved_strokes(self) -> None:
        """Save the strokes that the run was trained on again, once later ones are a new run's."""
        if self.strokes and self._learnt and self._is_set_aside:
            self.strokes.pieces = self._learnt
            self._write(self.strokes.save)

    def pairs_to_continue(self, selection: Selection) -> list[Pair]:
        """Return the run's pairs and the picked ones, each of which replaces its earlier form."""
        pairs, picked = list(self.pairs), selection.pairs() if self.strokes else []
        for new in picked:
            others = [pair.labels for pair in picked if pair is not new]
            matches = [
                old
                for old in pairs
                if old.labels not in others and _stands_for(new, old, selection)
            ]
            if not (
                old := min(matches, key=lambda old: old.labels is not new.labels, default=None)
            ):
                pairs.append(described(new))
                continue
            number = pairs.index(old)
            source = old.source if new.source.layer in old.source.layers else new.source
            pairs[number] = replace(old, source=source, labels=new.labels)
            pairs[number].capture()  # refuses labels that do not fit
            if new.labels and old.labels and new.labels is not old.labels:
                self._carry_over(number, old.labels, new.labels)
        return pairs

    def _carry_over(self, number: int, old: LabelsLayer, new: LabelsLayer) -> None:
        """Copy a pair's earlier strokes into the unlabelled parts of its new layer."""
        assert self.strokes
        assert self.config
        new.data, new.needs_redraw = (
            np.require(new.data, np.result_type(old.data.dtype, new.data.dtype), "W"),
            True,
        )
        for key, piece in self.strokes.pieces.items():
            if key.pair == number:
                part = new.data[box_at(key.start, padded(piece.shape, len(key.start), 1))]
                if self.config.sparse or not part.any():  # in a full mask, 0 is not a gap
                    np.copyto(part, piece.read_labels(), "unsafe", where=part == 0)

    def _write(self, write: Callable[[Path], None]) -> None:
        try:
            if self.handle.folder:
                write(self.handle.folder)
        except OSError as error:
            raise BadInput(
                f"The strokes could not be saved: {error}. Free some space, or save the Labels "
                "layer elsewhere with File > Save Selected Layers."
            ) from error


def _stands_for(new: Pair, old: Pair, selection: Selection) -> bool:
    if new.source.layer in old.source.layers:
        return True
    is_same = new.labels is old.labels or old.source.looks_like(new.source)
    return is_same and selection.is_gone(old.source.layer)
