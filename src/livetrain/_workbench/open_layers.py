"""Working on the layers that are open in the viewer."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakSet

from livetrain._control import EXIT_TIMEOUT, BadInput
from livetrain._drawing.drawn import Drawn
from livetrain._io.stack import Stack
from livetrain._workbench import starting
from livetrain._workbench.continuing import catch_up, with_picked
from livetrain._workbench.drafts import Drafts, update_all
from livetrain._workbench.image_copies import WithTarget
from livetrain._workbench.layer_axes import AxesChoice, axes_in_file, possible_axes, read_file
from livetrain._workbench.layers import ImageData, ImageLayer, LabelsLayer, Layer, Pair, Source
from livetrain._workbench.places import runs_folder
from livetrain._workbench.reopening import described
from livetrain._workbench.selection import NO_IMAGE, NO_LABELS, Selection
from livetrain._workbench.settings import Settings
from livetrain._workbench.starting import DockRun
from livetrain._workbench.status import advice_on_layers
from livetrain._workbench.using import ResultFile, ResultImage
from livetrain._workbench.workspace import Workspace
from livetrain.recipes import list_recipes

if TYPE_CHECKING:
    from livetrain._workbench.workbench import Workbench


class OpenLayers(Workspace):
    """The strokes of a run's layers are saved in its folder, and all others as drafts."""

    def __init__(self, bench: "Workbench") -> None:
        super().__init__(bench)
        self.selection = Selection(bench.settings)
        self.drafts = Drafts(self.selection, bench.background, bench.messages)
        self.focus: tuple[ImageLayer, tuple[int, ...]] | None = None  # until the viewer shows it
        self._looked_up: WeakSet[ImageLayer] = WeakSet()

    @property
    def run(self) -> DockRun | None:
        """The workbench's run, unless that is a project's."""
        return self.bench.run if self.bench.workspace is self else None

    @property
    def pair_of_pick(self) -> Pair | None:
        """The run's pair that has the picked image."""
        image = self.selection.picks[0].image
        return next((pair for pair in self.pairs if image in pair.source.layers), None)

    @property
    def source(self) -> Source | None:
        """The picked image, with the channels that it has in the run if it is in that."""
        pair, pick = self.pair_of_pick, self.selection.picks[0]
        if pair and pair.labels:
            return pair.source
        return self.selection.source(pick.image, pick.labels) if pick.image else None

    @property
    def strokes(self) -> LabelsLayer | None:
        return self.selection.picks[0].labels

    @property
    def pairs(self) -> Sequence[Pair]:
        return self.run.pairs if self.run else ()

    @property
    def visible_pairs(self) -> Sequence[Pair]:
        """Those whose image is open; of several, only the visible ones."""
        found = [pair for pair in self.pairs if pair.source.layer in self.selection.layers]
        return [pair for pair in found if len(found) == 1 or pair.source.layer.visible]

    @property
    def axes(self) -> AxesChoice | None:
        if not (source := self.source) or len(source.layer.shape) < 3:
            return None
        image, axes = source.layer, "C" * source.channels_first + source.order
        options = possible_axes(len(image.shape), with_channels=not image.rgb)
        if (in_file := axes_in_file(image)) and not image.axes and not self.strokes:
            axes = in_file  # it takes effect with the first strokes
        if in_file:
            basis = "from its file" if axes == in_file else f"its file says {in_file}"
        return AxesChoice(axes, basis if in_file else "" if image.axes else "assumed", options)

    def set_axes(self, axes: str) -> None:
        self.selection.set_axes(self.selection.picks[0], axes)

    def drawn_on(self, source: Source) -> Drawn:
        """A model that has no strokes of its own here takes those that are picked."""
        run, settings = self.run, self.bench.settings
        if not (run and run.config) or run.makes_images:
            return Drawn()
        own = (x.labels for x in run.pairs if x.source.layer is source.layer)
        labels, are_strokes = next(own, None), run.config.sparse
        if not labels:
            picked = (x.labels for x in self.selection.picks if x.image in source.layers)
            labels = next(picked, None)
            are_strokes = settings.sparse and settings.kind == run.config.kind
            are_strokes &= not (labels and labels.origin == "prediction")
        if not (labels and are_strokes and labels.data.shape == source.shape):
            return Drawn()
        return Drawn(
            as_objects=list_recipes()[run.config.kind].finds_objects,
            ndim=min(run.config.ndim or 2, len(source.shape)),
            strokes=labels.data,
            loose=labels.loose_pixels,
            version=(labels, labels.edits),
        )

    def advice(self) -> list[str]:
        return advice_on_layers(self)

    def train(self, settings: Settings) -> None:
        picks = [] if settings.image_folder else self.selection.picks
        if picks and settings.makes_images:
            return self._train_on_images(settings)
        if not all(pick.image and pick.labels for pick in picks):
            raise BadInput(NO_LABELS if self.selection.images else NO_IMAGE)
        if picks:
            self.selection.bind_labels()
        pairs = [described(pair) for pair in self.selection.pairs() if picks]
        captured = [pair.capture() for pair in pairs]
        return self.bench.start(partial(starting.new_run, settings, pairs, captured))

    def continue_training(self, run: DockRun) -> None:
        """Train a finished run further, also on the picked layers."""
        if run.worker:
            self._continue(run)
        elif run.handle.folder:  # another process has trained it so far
            reading = partial(starting.followed_run, run.handle.folder)
            self.bench.start(reading, partial(self._take_over, run))

    def follow(self, run: DockRun) -> None:
        assert run.handle.folder
        reading = partial(starting.followed_run, run.handle.folder)
        self.bench.start(reading, partial(self._join, run))

    def rewind(self, run: DockRun, epoch: int) -> None:
        settings = replace(self.bench.settings, epochs=0)
        continued = partial(starting.continued_run, run, settings, run.pairs, [])
        self.bench.start(partial(starting.rewound_run, continued, epoch))

    def go_to(self, pair: int, point: tuple[int, ...]) -> None:
        if pair >= len(self.pairs) or self.pairs[pair].source.layer not in self.selection.layers:
            raise BadInput("That place is on an image that is no longer open.")
        source = self.pairs[pair].source
        self.focus = source.layer, (0,) * source.channels_first + point

    def load_model(self, file: Path) -> None:
        self.bench.start(partial(starting.loaded_model, file, self.bench.settings.pretrained))

    def adopt(self, run: DockRun, last: DockRun | None) -> None:
        bench = self.bench
        if last and last.feed and run.takes_over_from(last):
            bench.background.executor.post(last.feed.undo_late_strokes)
        elif last and last.feed and last.handle.folder != run.handle.folder:
            bench.messages.problems["last run"] = last.feed.save_problem
        if run.brings_layers:
            run.pairs = self.selection.show(run.pairs)
        if run.config and not run.pairs and (source := self.source):  # it has no image of its own
            run.pairs = [Pair(source, None)]
        self.selection.set_run(() if run.model_file or run.makes_images else run.pairs)

    def results(self) -> list[ResultFile]:
        picked = (pick for pick in self.selection.picks[1:] if pick.image)
        sources = [self.source, *(self.selection.source(x.image, x.labels) for x in picked)]
        images = {x.layer.name: (x.capture(), self.drawn_on(x)) for x in sources if x}
        if not images:
            raise BadInput(NO_IMAGE)
        return [
            ResultFile(name.replace("/", "_"), partial(_as_result, name, *image))
            for name, image in images.items()
        ]

    def layer_changed(self, layer: Layer) -> None:
        if (run := self.run) and run.feed:
            run.feed.has_changes |= any(layer in (x.labels, *x.source.layers) for x in run.pairs)
        if isinstance(layer, LabelsLayer) and layer in self.selection.layers:
            self.drafts.layer_changed(layer)

    def poll(self) -> None:
        bench, run = self.bench, self.run
        self.drafts.poll(self._saved_by_run)
        self._look_up_axes()
        is_sending = bench.is_starting or "strokes" in bench.background
        if run and run.feed and not is_sending and run.feed.is_due:
            self.send_strokes()
        if run and (run.model_file or run.makes_images) and (source := self.source):
            # It belongs to no labels, so it predicts whatever is picked.
            old = run.pairs[0].source if run.pairs else None
            if not old or (old.layers, old.shape) != (source.layers, source.shape):
                run.pairs = [Pair(source, None)]

    def save(self) -> None:
        self.send_strokes()
        self.drafts.save(self._saved_by_run)

    def save_at_exit(self, *, is_closed: bool) -> None:
        drafts, send = self.drafts.outside(self._saved_by_run), self._sender()
        if is_closed:  # later strokes are not its own: another dock may have the layers
            drafts, send = [draft for draft in self.drafts.outside([]) if draft.has_failed], None
        with suppress(Exception):  # a failure has been logged
            update_all(drafts)
        if send and self.bench.background.executor.drain(EXIT_TIMEOUT):
            with suppress(Exception):
                send()

    def send_strokes(self) -> None:
        if send := self._sender():
            background, messages = self.bench.background, self.bench.messages
            sending = background.executor.submit(send)
            background.expect("strokes", sending, lambda notes: messages.note(*notes))

    @property
    def _saved_by_run(self) -> list[LabelsLayer | None]:
        """The layers whose strokes go to the run folder at present, and not to a draft."""
        run = None if self.bench.is_starting else self.run
        return [pair.labels for pair in run.pairs] if run and run.feed and run.handle.folder else []

    def _sender(self) -> Callable[[], list[str]] | None:
        if not ((run := self.run) and run.feed):
            return None
        drafts = [self.drafts.of(pair) for pair in run.pairs if run.handle.folder]
        return run.feed.sender(run.pairs, drafts)

    def _train_on_images(self, settings: Settings) -> None:
        selection, clean = self.selection, self.selection.picks[0].target
        picks = selection.picks[:1] if clean else selection.picks
        images = [selection.source(pick.image).capture() for pick in picks]
        target = selection.source(clean).capture() if clean else None

        def read() -> list[WithTarget]:
            return [(image.stack, target.stack if target else None) for image in images]

        name = selection.source(picks[0].image).layer.name
        self.bench.start(partial(starting.new_image_run, settings, runs_folder(), name, read))

    def _continue(self, run: DockRun) -> None:
        pairs, captured, settings = run.pairs, [], replace(self.bench.settings)
        if run.store and run.config:
            pairs = with_picked(pairs, self.selection, run.store, run.config.sparse)
            captured = [pair.capture() for pair in pairs]
        self.bench.start(partial(starting.continued_run, run, settings, pairs, captured))

    def _take_over(self, run: DockRun, latest: DockRun) -> None:
        """Continue a run that was followed, with the strokes from there and those from here."""
        self._catch_up(run, latest)
        self._continue(run)

    def _join(self, run: DockRun, latest: DockRun) -> None:
        self._catch_up(run, latest)
        self.bench.show_run(replace(latest, pairs=run.pairs))

    def _catch_up(self, run: DockRun, latest: DockRun) -> None:
        if latest.obstacle:
            raise BadInput(latest.obstacle)
        if run.store and latest.store:
            catch_up(run.pairs, run.store, latest.store)
            run.pairs = self.selection.open(latest.pairs[len(run.pairs) :], beside=run.pairs)
            run.store = latest.store

    def _look_up_axes(self) -> None:
        """Find out what the picked image's file says of its axes and calibration."""
        image, background = self.selection.picks[0].image, self.bench.background
        if image and image.file and image not in self._looked_up and "axes" not in background:
            self._looked_up.add(image)
            reading = self.drafts.executor.submit(partial(read_file, image.file, image.shape))
            background.expect("axes", reading, partial(_note_file, image))


def _note_file(image: ImageLayer, in_file: Stack | None) -> None:
    image.in_file = in_file
    if (axes := axes_in_file(image)) and "C" not in axes:  # channels wait until labels are made
        image.axes = image.axes or axes


def _as_result(name: str, image: ImageData, drawn: Drawn) -> list[ResultImage]:
    return [ResultImage(replace(image.stack, name=name), lambda: drawn)]
