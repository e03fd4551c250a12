"""The copy on the disk of one layer's strokes, for as long as no run holds them."""

import logging
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Self

from livetrain._control import BadInput, make_private_folder, rename
from livetrain._workbench.draft_file import (
    DraftContent,
    ImageKey,
    new_file_name,
    read_draft,
    runs_of,
)
from livetrain._workbench.label_file import PackedLabels
from livetrain._workbench.layers import ImageLayer, LabelsLayer
from livetrain._workbench.places import drafts_folder
from livetrain._workbench.strokes import SavedLabels

_logger = logging.getLogger("livetrain")
_RESTORED = " (restored)"
SAVE_BY_HAND = (
    "Free some space, or save the Labels layer elsewhere with File > Save Selected Layers."
)


class Draft:
    """Any thread but the GUI's may call the methods, which block.

    ``in_run`` is what a run folder has of the layer. ``has_failed`` says that the last `save`
    could write nothing, not even a temporary file.
    """

    def __init__(self, labels: LabelsLayer, image: ImageLayer, file: Path | None = None) -> None:
        self.labels, self.image, self.file = labels, image, file
        self.has_changes, self.has_failed = file is None, False
        self.in_run: SavedLabels | None = None
        self._lock = threading.Lock()
        self._name = file.name if file else new_file_name(image.name)
        self._written: DraftContent | None = None
        self._key: tuple[object, ImageKey] | None = None
        self._logged = ""

    @classmethod
    def restore(cls, file: Path, image: ImageLayer) -> Self:
        """Read a draft, and rename it: another window may have it too, and go on writing it."""
        name, data, loose = read_draft(file)
        file = file.rename(file.with_name(new_file_name(image.name)))
        name = name.removesuffix(_RESTORED) + _RESTORED
        labels = LabelsLayer(name, data, image=image, origin="saved", is_edited=True, loose=loose)
        return cls(labels, image, file)

    def save(self) -> None:
        """Write the layer as it is now, or remove the draft if it is not needed."""
        with self._lock:
            self.has_changes, self.has_failed, data = False, True, self.labels.data
            try:
                is_in_run = self.in_run is not None and self.in_run.equals(data)
                content = None if is_in_run else self._content()
                is_needed = content and not content.labels.is_empty
                self._write(content) if content and is_needed else self._move_to(None)
            except Exception as error:
                self.has_changes = True
                if str(error) != self._logged:  # at exit, the log is all that the user sees
                    _logger.warning("%s", error)
                    self._logged = str(error)
                raise

    def update(self) -> None:
        """Save the layer if it has changed, or if its file has gone."""
        if self.has_changes or (self.file and not self.file.exists()):
            self.save()

    def note_saved(self, in_run: SavedLabels) -> None:
        with self._lock:
            self.in_run = in_run
        if self.file:
            self.save()

    def _content(self) -> DraftContent:
        if not self._key or self._key[0] is not self.image.data:
            self._key = self.image.data, ImageKey.of(self.image)
        labels = self.labels
        loose = runs_of(labels.loose) if labels.loose and labels.loose_pixels is not None else []
        return DraftContent(labels.name, self._key[1], PackedLabels.of(labels.data), loose)

    def _write(self, content: DraftContent) -> None:
        try:
            make_private_folder(drafts_folder())
            self._write_to(drafts_folder() / self._name, content)
        except OSError as error:
            text = f"The strokes in {content.name!r} could not be saved in {drafts_folder()}"
            text += f": {error.strerror or error}."
            with suppress(OSError):
                self._write_to(Path(tempfile.gettempdir(), f"livetrain_{self._name}"), content)
                text += f" For now they are in the temporary file {self.file}."
            raise BadInput(f"{text} {SAVE_BY_HAND}") from error

    def _write_to(self, file: Path, content: DraftContent) -> None:
        if (file, content) != (self.file, self._written) or not file.exists():
            content.write(file) if file.parent == drafts_folder() else _write_private(file, content)
            self._written = content
        self._move_to(file)

    def _move_to(self, file: Path | None) -> None:
        old, self.file, self.has_failed = self.file, file, False
        # A temporary file may not last, so it does not replace an older draft in a safer place.
        if old and old != file and old.parent != drafts_folder():
            old.unlink(missing_ok=True)
        if file is None:
            with suppress(FileNotFoundError, NotADirectoryError):
                (drafts_folder() / self._name).unlink()


def _write_private(file: Path, content: DraftContent) -> None:
    """Write to a folder that all users share. The file is at no time open to them."""
    with tempfile.TemporaryDirectory(prefix=".livetrain-", dir=file.parent) as folder:
        content.write(written := Path(folder, file.name))
        written.chmod(0o600)
        rename(written, file)
