"""The images of a folder. One at a time is shown, and only that one is in memory."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from livetrain._control import BadInput
from livetrain._drawing.drawn import Drawn
from livetrain._drawing.uncertainty import Place, least_sure
from livetrain._io.axes import COLOUR
from livetrain._io.channel_files import members_of, parts_in
from livetrain._io.stack import describe
from livetrain._project.classes import ClassList
from livetrain._project.editing.editor import Editor, History
from livetrain._project.images.axes import AxesChoice, possible_axes
from livetrain._project.images.files import UnclearAxes, open_image
from livetrain._project.images.image import ImageSource, OpenImage, ProjectImage, Reader
from livetrain._project.images.matching import (
    FILES_FILE,
    Matches,
    SeenFiles,
    list_folder,
    match,
    name_finder,
    name_of_added,
)
from livetrain._project.layers import MAX_LAYER, LabelsLayer, Source, source_for
from livetrain._project.messages import Question, text_of
from livetrain._project.scheduler import Scheduler
from livetrain._project.settings import ReadOptions, Settings
from livetrain._project.storage.labels import ImageStore
from livetrain._project.storage.record import ImageRecord, ProjectRecord, Region, as_json
from livetrain._project.storage.store import ProjectStore

_SCAN_SECONDS, _SCAN_REST = 2.0, 50  # the least time between scans, and that in scans' lengths
_MAX_PIXELS = 2**33
_RESULTS = "livetrain results"


class Shown(NamedTuple):
    image: ProjectImage
    opened: OpenImage
    options: ReadOptions
    source: Source


class FolderImages(ImageSource):
    """``shown`` follows ``current``, once that has been read.

    A file with several series is one image until it has been opened, and then one for each.

    Attributes
    ----------
    files : dict
        The images of each file, by its name.
    label_doubt : str
        Why label files are not used, or files not joined.
    aside : list of ImageRecord
        The labelled images that are missing.
    """

    current: ProjectImage

    def __init__(
        self,
        folder: Path,
        found: Matches,
        record: ProjectRecord,
        classes: ClassList,
        store: ProjectStore,
        settings: Settings,
        scheduler: Scheduler,
    ) -> None:
        super().__init__(store, settings, scheduler)
        self.folder, self._record, self._classes = folder, record, classes
        self.files: dict[str, list[ProjectImage]] = {}
        self.aside: list[ImageRecord] = []
        self.shown: Shown | None = None
        self.has_label_files, self.label_doubt = False, ""
        self._seen, self._options = SeenFiles(), settings.read_options
        self._asked: tuple[ProjectImage, ReadOptions] | None = None
        self._loaded: Shown | Exception | None = None
        self._unclear_ndim, self._to_show = 0, ""
        self._found: Matches | None = None
        self._take_files(store.records, found)
        self.current = (record.current and self.find(*record.current)) or self.images[0]
        scheduler.submit("scan", lambda: None)  # so that the next waits its time

    @property
    def editor(self) -> Editor | None:
        return self.shown.image.editor if self.shown else None

    @property
    def editors(self) -> list[Editor]:
        return [self.editor] if self.editor else []

    @property
    def source(self) -> Source | None:
        return self.shown.source if self.shown else None

    @property
    def is_ready(self) -> bool:
        is_asked = self._asked == (self.current, self._settings.read_options)
        return is_asked and self._loaded is None and "image" not in self._scheduler

    @property
    def axes(self) -> AxesChoice:
        if not self.shown:
            return AxesChoice("", "", possible_axes(self._unclear_ndim))
        image = self.shown.opened.stack
        step = image.spacing.get("X") if image.unit else None
        size = describe(image.pixels.shape) + (f", {abs(step):.3g} {image.unit}" if step else "")
        return AxesChoice(image.axes, size, possible_axes(len(image.axes)))

    @property
    def key(self) -> str | None:
        return self.shown and (self.shown.opened.record.digest or self.shown.image.name)

    @property
    def question(self) -> Question | None:
        if not (self.shown and self.shown.image.is_in_doubt):
            return self._on_channel_files()
        answers = {"They fit": True, "Set them aside": False}
        return Question(
            "This image has other pixels than when you labelled it, so its labels are not used "
            "for now. Do they fit?",
            {text: partial(self._decide, self.shown, fit) for text, fit in answers.items()},
        )

    def find(self, name: str, series: int = 0) -> ProjectImage | None:
        return next((x for x in self.files.get(name, ()) if x.series == series), None)

    def set_axes(self, axes: str) -> None:
        """Name the axes of all files that have so many. Naming a file's own ends that."""
        said = self.shown.opened.stack.said.replace(COLOUR, "C") if self.shown else ""
        self._settings.axes = None if axes == said else axes

    def go_to(self, image: ProjectImage, focus: Place | None = None) -> None:
        self.current, self.focus = image, focus
        self._record.current = image.name, image.series
        if image.problem:  # the user may have mended the file
            self._asked = None

    def after(self, steps: int) -> ProjectImage:
        return self.images[(self.images.index(self.current) + steps) % len(self.images)]

    def step(self, by: int) -> None:
        self.go_to(self.after(by))

    def go_to_least_sure(self) -> None:
        images = [x for x in self.images if not x.is_checked(self._options)]
        if not images:
            raise BadInput("All images are checked. Press Export results.")
        if not any(image.is_predicted for image in images):
            raise BadInput(
                "No image has been predicted yet. Paint, press Train, and wait a moment."
            )
        if not (found := least_sure(images, self.current)):
            for image in images:
                image.visited.clear()
            found = least_sure(images, self.current)
        self.go_to(*found or (images[0],))

    def add_images(self, files: Sequence[Path]) -> None:
        """Take in files from any folder, and show the first. They stay where they are."""
        for file in (each.expanduser().resolve() for each in reversed(files)):
            if not (name := next((x.name for x in self.images if x.file == file), "")):
                if self.find(name := name_of_added(file)):
                    raise BadInput(f"The project has an image named {name}. Rename {file} first.")
                self._record.added.append(str(file))
            self._to_show = name
        self._scan()

    def place_for_results(self, out: Path) -> Path:
        """Results go beside images only in a folder of their own, which is not searched."""
        out, exports = out.expanduser().resolve(), self._record.exports
        files = [file for x in self.images for file in (x.file, x.label_file) if file]
        is_inside = out.is_relative_to(self.folder)
        if any(x.parent == out or (is_inside and x.is_relative_to(out)) for x in files):
            out /= _RESULTS
        if is_inside and (name := out.relative_to(self.folder).as_posix()) not in exports:
            exports.append(name)
        return out

    def file_reader(
        self, series: Sequence[ProjectImage], options: ReadOptions
    ) -> Callable[[], list[OpenImage]]:
        """Return what opens all series of a file, also those that are not yet listed."""
        readers, first = [self.reader(image) for image in series], series[0]

        def read() -> list[OpenImage]:
            opened = [each(options) for each in readers]
            for number in range(len(opened), opened[0].series_count):
                opened.append(self._reader(self._new_series(first, number))(options))
            return opened

        return read

    def note_opened(self, image: ProjectImage, opened: OpenImage) -> None:
        if image.has_bad_file != opened.has_bad_file:
            image.has_bad_file, self._tally = opened.has_bad_file, None
        if image.series_count != opened.series_count and image.name in self.files:
            self._set_series(self.files[image.name], opened.series_count)
            self._list()

    def poll(self, *, may_switch: bool) -> None:
        options = self._settings.read_options
        if options != self._options:
            self._options = options
            self._show(None)
            self._scan()
        elif self._scheduler.has_rested("scan", _SCAN_SECONDS, _SCAN_REST):
            self._scan()
        if (editor := self.editor) and editor.strokes.data.shape != editor.drawn.strokes.shape:
            editor.strokes.data, editor.strokes.needs_redraw = editor.drawn.strokes.unpack(), True
        if editor:
            editor.commit()
        if not may_switch or (editor and not editor.is_settled):
            return
        if (wanted := (self.current, options)) != self._asked:
            self._loaded = None
            self._scheduler.cancel("image")
            if self.shown and self.shown.image is self.current:  # the user has come back
                self._asked = wanted
            elif self._seen.axes == options.axes:  # or else its labels are not known yet
                self._asked = wanted
                load = partial(_load, self.current, self._reader(self.current), options)
                self._scheduler.submit("image", load, partial(setattr, self, "_loaded"))
        elif loaded := self._loaded:
            self._show(loaded if isinstance(loaded, Shown) else None)
            self._asked, self._loaded = wanted, None
            self._unclear_ndim = loaded.ndim if isinstance(loaded, UnclearAxes) else 0
            self.current.problem = "" if isinstance(loaded, Shown) else text_of(loaded)

    def _on_channel_files(self) -> Question | None:
        example = self._found.listing.example if self._found else None
        if not example or self._settings.channel_files is not None:
            return None
        files, parts = members_of(example), parts_in(example)
        answer = partial(partial, self._settings.join_files)
        return Question(
            f"Are files such as {' and '.join(x.name for x in files)} the channels of one image?",
            {"Yes, join them": answer(",".join(parts)), "No": answer("")},
        )

    def _reader(self, image: ProjectImage) -> Reader:
        return partial(open_image, image, self._classes)

    def _save_edit(self, image: ProjectImage, kind: str, drawn: Drawn, before: Drawn) -> None:
        if self.shown and not image.is_in_doubt:
            image.store.put(kind, drawn, before, self.shown.opened.in_file)
            self._store.save(image.store)

    def _show(self, shown: Shown | None) -> None:
        if self.shown:
            self._end_editing(self.shown.image)
        self.shown, self._asked = shown, None
        if not shown:
            return
        image, opened, options, source = shown
        history = image.history[1] if image.history and image.history[0] == options else None
        history = history or History(opened.drawn)
        data = history.present.strokes.unpack()
        editor = self._edit(image, source, LabelsLayer("strokes", data, source.geometry), history)
        image.is_in_doubt = editor.is_locked = opened.is_in_doubt
        editor.in_file = opened.in_file.get("kept")
        self._tally = None
        if image.store.is_empty:
            image.store.record = opened.record
        self.note_opened(image, opened)

    def _decide(self, shown: Shown, fit: bool) -> None:
        image, now = shown.image, shown.opened.record
        assert image.store.record
        if fit:
            self._record.follow_pixels(image.store.record.digest, now.digest)
        refused = {"refused": [*image.store.record.refused, now.digest]}
        image.store.record = now if fit else image.store.record.model_copy(update=refused)
        self._store.save(image.store)
        self._link(image, image.store if fit else None, is_in_doubt=False)
        self._found = None
        self._scan()

    def _scan(self) -> None:
        records, seen, options, last = self._store.records, self._seen, self._options, self._found
        places = self.folder, list(self._record.exports), list(self._record.added)
        parts = self._settings.channel_files

        def scan() -> Matches | None:
            found = match(list_folder(*places, parts), records, seen, options)
            return None if found == last else found

        self._scheduler.submit("scan", scan, partial(self._take_scan, records))

    def _take_scan(self, records: Mapping[ImageStore, ImageRecord], found: Matches | None) -> None:
        if records != self._store.records:  # the user has begun another image meanwhile
            return self._scan()
        if found:
            self._take_files(records, found)
        if added := self.find(self._to_show):
            self.go_to(added)
        elif self.current.problem and not self.shown:
            self._asked = None
        self._to_show = ""
        return None

    def _take_files(self, records: Mapping[ImageStore, ImageRecord], found: Matches) -> None:
        self._found = found
        (files, label_files, self.label_doubt, _), seen, links, doubts = found
        known, self.files, self.has_label_files = self.files, {}, bool(label_files)
        most_series = {name: series + 1 for name, series in sorted(links)}
        for name, file in files.items():
            is_known = name in known and known[name][0].file == file
            series = (
                known[name]
                if is_known
                else [ProjectImage(name, self._store.new_image(name), file=file)]
            )
            self.files[name] = series
            if len(series) < most_series.get(name, 1):
                self._set_series(series, most_series[name])
            last, label_file = self._seen.files.get(name), label_files.get(file)
            is_new = name not in known or bool(last and seen.files[name].is_saved_since(last))
            for image in series:
                slot = name, image.series
                store = links.get(slot, image.store if image.store.is_empty else None)
                if is_new or (store, slot in doubts, label_file) != (
                    image.store,
                    image.is_in_doubt,
                    image.label_file,
                ):
                    image.label_file = label_file
                    self._link(image, store, is_in_doubt=slot in doubts)
        self._list()
        for image in (x for name in known.keys() - files.keys() for x in known[name]):
            self.note_change(image)
        if seen != self._seen:
            self._seen = seen
            self._store.save_text(FILES_FILE, as_json(seen))
        name_now = name_finder(files)
        self._record.regions = {
            key: Region(image=x.image and (name_now(x.image[0]), x.image[1]), outlines=x.outlines)
            for key, x in self._record.regions.items()
        }
        linked = set(links.values())
        self.aside = [record for store, record in records.items() if store not in linked]
        if known and self.current not in self.images:
            renamed = (x for x in self.images if x.store is self.current.store)
            self.go_to(next(renamed, self.images[0]))

    def _link(self, image: ProjectImage, store: ImageStore | None, *, is_in_doubt: bool) -> None:
        """Give an image these labels, or none, and have it read again."""
        if self.shown and self.shown.image is image:
            self._show(None)
        elif self._asked and self._asked[0] is image:
            self._asked = None
        image.history, image.has_bad_file = None, False
        image.store, image.is_in_doubt = store or self._store.new_image(image.name), is_in_doubt
        record, place = image.store.record, {"name": image.name, "series": image.series}
        if record and not is_in_doubt and record.model_dump(include=set(place)) != place:
            image.store.record = record.model_copy(update=place)
            self._store.save(image.store)
        self.note_change(image)

    def _set_series(self, series: list[ProjectImage], count: int) -> None:
        first = series[0]
        series[count:] = []
        for number in range(len(series), count):
            series.append(self._new_series(first, number))
            self.note_change(series[-1])
        for image in series:
            image.series_count = count

    def _new_series(self, first: ProjectImage, number: int) -> ProjectImage:
        store = self._store.new_image(first.name)
        return ProjectImage(first.name, store, number, file=first.file, label_file=first.label_file)

    def _list(self) -> None:
        if (images := [x for series in self.files.values() for x in series]) != self.images:
            self.images, self._tally = images, None


def _load(image: ProjectImage, read: Reader, options: ReadOptions) -> Shown | Exception:
    try:
        stack = (opened := read(options)).stack
        if math.prod(stack.extent[-2:]) > MAX_LAYER or math.prod(stack.extent) > _MAX_PIXELS:
            raise BadInput(
                f"{image.name} is too large to paint on, at {describe(stack.extent)}: the limits "
                f"are {MAX_LAYER:,} pixels in a plane and {_MAX_PIXELS:,} in all. Paint on a crop "
                "of it. Export results still covers all of it."
            )
        _ = stack.normaliser  # the viewer's contrast comes from it
        return Shown(image, opened, options, source_for(stack, image.title))
    except Exception as error:
        return error.with_traceback(None)
