"""One image of a project, and what every source of images can do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from psygnal import Signal

from livetrain._accuracy import Figures, Weight
from livetrain._control import BadInput
from livetrain._drawing.drawn import Drawn
from livetrain._drawing.packed import PackedLabels
from livetrain._drawing.squares import Square
from livetrain._drawing.uncertainty import Place
from livetrain._io.stack import Stack
from livetrain._project.classes import ClassList
from livetrain._project.editing.editor import Editor, History
from livetrain._project.images.axes import AxesChoice
from livetrain._project.layers import LabelsLayer, Source
from livetrain._project.messages import Question
from livetrain._project.scheduler import Scheduler
from livetrain._project.settings import ReadOptions, Settings
from livetrain._project.storage.labels import ImageStore
from livetrain._project.storage.record import ImageRecord
from livetrain._project.storage.store import ProjectStore


class OpenImage(NamedTuple):
    """An image with its labels.

    Attributes
    ----------
    version
        Is equal for as long as the pixels are.
    is_in_doubt
        Whether the labels were made on other pixels, and so must not be used.
    notes
        What the user should know of how it was read.
    in_file
        What its label file gives each role of ``drawn``.
    with_label_file : callable, optional
        If it has one, this reads it with the labels, the classes and the options of another model.
    has_bad_file
        Whether it had a label file that could not be used.
    """

    stack: Stack
    drawn: Drawn
    record: ImageRecord
    version: object
    is_in_doubt: bool = False
    notes: Sequence[str] = ()
    series_count: int = 1
    in_file: Mapping[str, PackedLabels] = {}
    with_label_file: Callable[[ImageStore, ClassList, ReadOptions], Drawn] | None = None
    has_bad_file: bool = False


Reader = Callable[[ReadOptions], OpenImage]
"""Opens an image. It blocks, and any thread may call it."""


@dataclass(eq=False)
class ProjectImage:
    """Only the GUI thread changes it.

    Attributes
    ----------
    name : str
        That of its layer, or its file's path in the project's folder.
    has_bad_file : bool
        Whether its ``label_file`` has turned out not to be usable.
    is_confirmed : bool
        Whether the user has painted on its labels, chosen them or trained on them. Until then a
        layer is only a guess: it changes no result, and nothing is saved or learnt.
    editor : Editor, optional
        While it has a layer to paint on.
    history : (ReadOptions, History), optional
        Once it has had one.
    edits : int
        Counts the changes of its labels and of its pixels.
    count : int, optional
        How many objects its result has. It ``is_stale`` if the network or the labels have changed.
    figures : Figures, optional
        What it adds to the project's totals, if all of it has been predicted. It ``is_surveyed``
        once that has been tried. Its ``weight`` says how often squares are drawn in it.
    problem : str
        Why it cannot be read or predicted.
    unusual : str
        How it is far outside what the network has seen, in words that follow its name.
    """

    name: str
    store: ImageStore
    series: int = 0
    series_count: int = 1
    file: Path | None = None
    label_file: Path | None = None
    has_bad_file: bool = False
    is_in_doubt: bool = False
    is_confirmed: bool = True
    editor: Editor | None = None
    history: tuple[ReadOptions, History] | None = None
    edits: int = 0
    is_predicted: bool = False
    count: int | None = None
    is_stale: bool = False
    is_surveyed: bool = False
    figures: Figures | None = None
    weight: Weight = Weight(0, 0)  # noqa: RUF009
    places: list[Place] = field(default_factory=list)
    visited: list[Place] = field(default_factory=list)
    problem: str = ""
    unusual: str = ""

    @property
    def title(self) -> str:
        return f"{self.name}, series {self.series + 1}" if self.series_count > 1 else self.name

    @property
    def has_guessed_labels(self) -> bool:
        return not (self.is_confirmed or self.store.is_empty)

    @property
    def warning(self) -> str:
        return self.unusual and f"This image {self.unusual}. Check its result."

    def is_checked(self, options: ReadOptions) -> bool:
        has_masks = bool(self.label_file and options.label_files == "masks")
        return (has_masks and not self.has_bad_file) or self.store.is_checked(options.kind)

    def has_labels(self, options: ReadOptions) -> bool:
        has_file = bool(self.label_file and options.label_files != "unused")
        return (has_file and not self.has_bad_file) or self.store.has_labels(options.kind)

    def state(self, options: ReadOptions) -> str:
        """Say in a word how far the work on it is."""
        if self.problem or self.is_in_doubt:
            return "problem" if self.problem else "changed"
        if self.is_checked(options):
            return "checked" if self.store.is_checked(options.kind) else "labelled"
        if self.unusual:
            return "unusual"
        if self.store.squares(options):
            return "measured"
        return "painted" if self.has_labels(options) else "predicted" * self.is_predicted


class Tally(NamedTuple):
    checked: int
    labelled: int
    in_doubt: list[ProjectImage]
    with_bad_file: list[ProjectImage]
    squares: dict[ProjectImage, tuple[Square, ...]]


class ImageSource(ABC):
    """A folder, or the viewer's layers. For the GUI thread; nothing here blocks.

    Attributes
    ----------
    images : sequence of ProjectImage
        Those that the network learns from if they have labels.
    current : ProjectImage, optional
        The one that the user works on.
    focus : Place, optional
        Where on it the user is to look.
    """

    changed = Signal(ProjectImage)  # its labels or its pixels; or it has come or gone

    def __init__(self, store: ProjectStore, settings: Settings, scheduler: Scheduler) -> None:
        self.images: Sequence[ProjectImage] = []
        self.current: ProjectImage | None = None
        self.focus: Place | None = None
        self._tally: tuple[ReadOptions, Tally] | None = None
        self._store, self._settings, self._scheduler = store, settings, scheduler

    @property
    def editor(self) -> Editor | None:
        """That of the image on screen."""
        return self.current.editor if self.current else None

    @property
    def editor_in_use(self) -> Editor | None:
        """The same, unless its labels are only a guess, which no result or tool may depend on."""
        return None if self.current and self.current.has_guessed_labels else self.editor

    @property
    def strokes(self) -> LabelsLayer | None:
        return self.editor.strokes if self.editor else None

    @property
    @abstractmethod
    def editors(self) -> list[Editor]: ...

    @property
    @abstractmethod
    def source(self) -> Source | None:
        """The layers of the image on screen."""

    @property
    @abstractmethod
    def axes(self) -> AxesChoice | None:
        """Those of the current image, if there is anything to say."""

    @property
    def with_results(self) -> Sequence[ProjectImage]:
        """The images that an export covers."""
        return self.images

    @property
    def is_ready(self) -> bool:
        """Whether the current image is shown, or has failed."""
        return True

    @property
    def tally(self) -> Tally:
        """It is counted only after a change, as there may be many thousand images."""
        images, options = self.images, self._settings.read_options
        if not self._tally or self._tally[0] != options:
            checked = sum(image.is_checked(options) for image in images)
            labelled = sum(image.has_labels(options) for image in images)
            squares = {x: own for x in images if (own := x.store.squares(options))}
            in_doubt = [image for image in images if image.is_in_doubt]
            bad = [x for x in images if x.has_bad_file and options.label_files != "unused"]
            self._tally = options, Tally(checked, labelled, in_doubt, bad, squares)
        return self._tally[1]

    @property
    def key(self) -> str | None:
        """The digest of the image on screen, or else its name, if it has been read."""
        return None

    @property
    def question(self) -> Question | None:
        return None

    @abstractmethod
    def set_axes(self, axes: str) -> None: ...

    @abstractmethod
    def go_to(self, image: ProjectImage, focus: Place | None = None) -> None: ...

    @abstractmethod
    def poll(self, *, may_switch: bool) -> None:
        """``may_switch`` is False while the layers on screen must stay."""

    def reader(self, image: ProjectImage) -> Reader:
        """Return what opens an image with all that has been painted on it up to now."""
        read, editor = self._reader(image), image.editor
        if (
            not (editor and image.is_confirmed)
            or editor.is_settled
            or editor.strokes.data.shape != editor.drawn.strokes.shape
        ):
            return read
        data = editor.strokes.data

        def with_latest_strokes(options: ReadOptions) -> OpenImage:
            opened = read(options)
            return opened._replace(drawn=replace(opened.drawn, strokes=PackedLabels.of(data)))

        return with_latest_strokes

    def editor_for_tools(self) -> Editor:
        """Return that of the image on screen, which gets one if it has none."""
        if not self.editor:
            raise BadInput("Open an image first.")
        return self.editor

    def change_labels(self, image: ProjectImage, change: Callable[[Drawn], Drawn]) -> None:
        """Change an image that has labels. No undo goes back beyond that."""
        if image.editor:
            image.editor.commit(at_once=True)
            image.editor.apply(change(image.editor.drawn))
            image.editor.history.past.clear()
        elif image.store.shape:
            before = image.store.read(options := self._settings.read_options, image.store.shape)
            image.store.put(options.kind, change(before), before)
            self._store.save(image.store)
            image.history = None
            self.note_change(image)

    def keep_all(self) -> None:  # noqa: B027
        """Save also the labels that so far are only in the project that they have come from."""

    def note_explored(self) -> None:  # noqa: B027
        """The user has changed the marks or the region of the current image."""

    def note_opened(self, image: ProjectImage, opened: OpenImage) -> None:  # noqa: B027
        """Take in what has become known by opening an image."""

    def note_change(self, image: ProjectImage) -> None:
        image.edits, image.is_stale, self._tally = image.edits + 1, True, None
        self.changed.emit(image)

    @abstractmethod
    def _reader(self, image: ProjectImage) -> Reader: ...

    def _edit(
        self, image: ProjectImage, source: Source, strokes: LabelsLayer, history: History
    ) -> Editor:
        """Give an image an editor, whose changes go to the store."""
        self._end_editing(image)
        options = self._settings.read_options
        image.history = options, history
        image.editor = Editor(source, strokes, history, self._scheduler)
        image.editor.changed.connect(partial(self._take_edit, image, options.kind))
        return image.editor

    def _end_editing(self, image: ProjectImage) -> None:
        if editor := image.editor:
            editor.commit(at_once=True)
            editor.close()
            image.editor = None
            if not (editor.history.past or editor.history.future):
                image.history = None

    def _take_edit(self, image: ProjectImage, kind: str, drawn: Drawn, before: Drawn) -> None:
        self._save_edit(image, kind, drawn, before)
        self.note_change(image)

    @abstractmethod
    def _save_edit(self, image: ProjectImage, kind: str, drawn: Drawn, before: Drawn) -> None: ...
