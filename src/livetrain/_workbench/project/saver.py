"""Saving a project as the user works on it."""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from livetrain._control import EXIT_TIMEOUT, BadInput, SerialExecutor
from livetrain._workbench.label_file import PackedLabels
from livetrain._workbench.messages import Messages
from livetrain._workbench.project.images import ProjectImage
from livetrain._workbench.project.shown import ShownImage
from livetrain._workbench.project.store import ROLES, ProjectStore, Role

_logger = logging.getLogger("livetrain")
_REST, _RETRY_SECONDS = 0.25, 1.0  # strokes are to be on the disk within two seconds

Roles = frozenset[Role]


class Saver:
    """Writes on a thread of its own. Any event of a layer counts as a possible change."""

    def __init__(self, store: ProjectStore, messages: Messages) -> None:
        self.executor = SerialExecutor("livetrain-saver", drops_at_exit=False)
        self._store, self._messages = store, messages
        self._pending: list[tuple[ProjectImage, Future[Roles | None]]] = []
        self._flush: Future[None] | None = None
        self._seen: Sequence[object] = []
        self._texts: dict[Path, str] = {}
        self._due_at = self._retry_at = 0.0

    @property
    def pending(self) -> list[ProjectImage]:
        """The images whose ``roles`` may be about to change."""
        return [image for image, _ in self._pending]

    def wait_for(self, image: ProjectImage) -> None:
        """For any other thread. Blocks."""
        wait([future for each, future in self._pending if each is image])

    def poll(self, shown: ShownImage | None) -> None:
        while self._pending and self._pending[0][1].done():
            (image, future), *self._pending = self._pending
            with self._messages.reporting("saving labels"):
                if (roles := future.result()) is not None:
                    image.roles, image.edits = roles, image.edits + 1
        if self._flush and self._flush.done():
            done, self._flush = self._flush, None
            with self._messages.reporting("saving"):
                done.result()
        if not self._pending and time.monotonic() >= self._due_at:
            self.save(shown)
        if self._store.has_unwritten and not self._flush and time.monotonic() >= self._retry_at:
            self._write()

    def save(self, shown: ShownImage | None) -> None:
        """Begin to save an image's layers, if they may have changed."""
        seen = [(layer, layer.edits) for layer in shown.layers.values()] if shown else []
        if shown and seen != self._seen:
            self._pending = [
                *self._pending,
                (shown.image, self.executor.submit(self._packer(shown))),
            ]
            self._due_at = time.monotonic() + _REST
            self._write()
        self._seen = seen

    def save_text(self, file: Path, text: str) -> None:
        if self._texts.get(file) != text:
            self._texts[file] = text
            self.executor.post(partial(self._store.put, file, text))
            self._write()

    def close(self) -> None:
        self.executor.post(self._finish)

    def close_at_exit(self, shown: ShownImage | None, texts: dict[Path, str]) -> None:
        """Save on this thread, because no other can start now. Blocks."""
        if self.executor.drain(EXIT_TIMEOUT):
            for file, text in texts.items():
                self._store.put(file, text)
            if shown:
                self._packer(shown)()
            self._finish()

    def _write(self) -> None:
        self._flush = self.executor.submit(self._store.flush)
        self._retry_at = time.monotonic() + _RETRY_SECONDS

    def _packer(self, shown: ShownImage) -> Callable[[], Roles | None]:
        return partial(self._pack, shown, {role: x.data for role, x in shown.layers.items()})

    def _pack(self, shown: ShownImage, arrays: dict[Role, Any]) -> Roles | None:
        """Hand the layers that have changed to the store. If some have, return those it holds."""
        opened, has_changed = shown.opened, False
        for role in ROLES:
            packed = PackedLabels.of(arrays[role]) if role in arrays else None
            # An empty file says that an image has no objects, or overrules its label file.
            if packed and packed.is_empty and role not in ("checked", opened.label_role):
                packed = None
            if packed and packed.shape != opened.stack.extent:
                raise BadInput(
                    f"The {role} layer no longer has the image's shape, and is not saved."
                )
            if packed != shown.stored.pop(role, None):
                self._store.put(opened.files[role], packed)
                has_changed = True
            if packed:
                shown.stored[role] = packed
        roles = frozenset(role for role in ROLES if self._store.has(opened.files[role]))
        return roles if has_changed else None

    def _finish(self) -> None:
        try:
            self._store.flush()
        except BadInput:  # after closing, the log is all that the user sees
            path, advice = self._store.path, "It is lost."
            with suppress(OSError):
                advice = f"It is in {self._store.rescue()}. Copy what is there into that folder."
            _logger.warning("Your latest work could not be saved in %s. %s", path, advice)
        finally:
            self._store.release()
