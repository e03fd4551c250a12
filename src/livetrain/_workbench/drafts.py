"""Keeping the strokes that no run holds, and bringing them back with their image."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from weakref import WeakSet

from livetrain._control import BadInput, SerialExecutor
from livetrain._workbench.background import BackgroundTasks
from livetrain._workbench.draft import Draft
from livetrain._workbench.draft_file import ImageKey, find_drafts
from livetrain._workbench.layers import ImageLayer, LabelsLayer, Pair, Source
from livetrain._workbench.messages import Messages
from livetrain._workbench.places import drafts_folder
from livetrain._workbench.selection import Selection, fits, has_same_data

_REST = 0.5  # seconds between two saves: strokes are to be on the disk within two


class Drafts:
    """The drafts of the layers that the user has painted on. For the workbench's thread.

    They have a thread of their own, because starting a run keeps the other busy for seconds.
    """

    def __init__(
        self, selection: Selection, background: BackgroundTasks, messages: Messages
    ) -> None:
        self.executor = SerialExecutor("livetrain-drafts", drops_at_exit=False)
        self._selection, self._background, self._messages = selection, background, messages
        self._drafts: dict[LabelsLayer, Draft] = {}
        self._searched: WeakSet[ImageLayer] = WeakSet()
        self._due_at = 0.0

    def of(self, pair: Pair) -> Draft:
        assert pair.labels
        return self._draft(pair.labels, pair.source.layer)

    def layer_changed(self, labels: LabelsLayer) -> None:
        picked = (pick.image for pick in self._selection.picks if pick.labels is labels)
        image = next((x for x in picked if x and fits(labels, x)), labels.image)
        if image and (labels.is_edited or labels.origin == "new"):
            self._draft(labels, image)
        if labels in self._drafts:
            self._drafts[labels].has_changes = True

    def outside(self, in_run: Collection[LabelsLayer | None]) -> list[Draft]:
        """Return the drafts of all layers but those that the run is saving."""
        return [draft for labels, draft in self._drafts.items() if labels not in in_run]

    def poll(self, in_run: Collection[LabelsLayer | None]) -> None:
        if "drafts" not in self._background and time.monotonic() >= self._due_at:
            for pick in self._selection.picks:  # it may have been painted before it was picked
                if pick.labels and pick.labels not in self._drafts:
                    self.layer_changed(pick.labels)
            for draft in () if "start" in self._background else self.outside(in_run):
                if not draft.has_changes and draft.labels not in self._selection.layers:
                    del self._drafts[draft.labels]  # its file stays
            self.save(in_run)
        picked = (pick.image for pick in self._selection.picks if pick.image)
        image = next((image for image in picked if image not in self._searched), None)
        if image and "restore" not in self._background:
            self._searched.add(image)
            own = [x for x in self._drafts.values() if x.labels in self._selection.layers]
            own += [self._drafts[x] for x in in_run if x in self._drafts]
            search = self.executor.submit(partial(_restore, image, own))
            self._background.expect("restore", search, self._show)

    def save(self, in_run: Collection[LabelsLayer | None]) -> None:
        if drafts := self.outside(in_run):
            self._due_at = time.monotonic() + _REST
            self._background.expect("drafts", self.executor.submit(partial(update_all, drafts)))
        else:
            self._messages.problems.pop("drafts", None)

    def _draft(self, labels: LabelsLayer, image: ImageLayer) -> Draft:
        if labels not in self._drafts:
            self._drafts[labels] = Draft(labels, image)
        self._drafts[labels].image = image
        return self._drafts[labels]

    def _show(self, found: tuple[list[Draft], list[str]]) -> None:
        drafts, problems = found
        for draft in drafts:
            if draft.image in self._selection.layers:
                self._open(draft)
        if problems:
            raise BadInput("\n".join(problems))

    def _open(self, draft: Draft) -> None:
        """Add a draft as a new layer, unless one with the same strokes is open."""
        selection, labels, image = self._selection, draft.labels, draft.image
        free = (x for x in selection.labels if not (x in self._drafts and self._drafts[x].file))
        if same := next((x for x in free if has_same_data(x, labels)), None):
            draft.labels, same.loose = same, labels.loose
            if same in self._drafts:
                draft.in_run, draft.has_changes = self._drafts[same].in_run, True
        else:
            if fits(labels, image):
                lacks_axis = labels.data.shape != image.shape
                labels.geometry = Source([image], channels_first=lacks_axis).geometry
            selection.add(labels)
            is_picked = any(pick.labels is labels for pick in selection.picks)
            self._messages.note(
                f"Your earlier strokes on this image are back, in the layer {labels.name!r}."
                + ("" if is_picked else " To train on them, choose it under Labels.")
            )
        self._drafts[draft.labels] = draft


def update_all(drafts: Sequence[Draft]) -> None:
    """Bring each draft up to date, even if another fails. Blocks."""
    errors = []
    for draft in drafts:
        try:
            draft.update()
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0]


def _restore(image: ImageLayer, own: Sequence[Draft]) -> tuple[list[Draft], list[str]]:
    drafts, problems = [], []
    with suppress(OSError):  # saving says what is wrong with the folder
        has_any = any(drafts_folder().glob("*.tif"))
        for file in find_drafts(ImageKey.of(image)) if has_any else ():
            try:
                if all(file != draft.file for draft in own):
                    drafts.append(Draft.restore(file, image))
            except Exception as error:
                problems.append(
                    f"The earlier strokes in {file} could not be brought back: {error}. "
                    "Try File > Open, or delete that file."
                )
    return drafts, problems
