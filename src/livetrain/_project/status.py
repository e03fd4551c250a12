"""What the dock says about a project, and about what to do next."""

from collections.abc import Iterator
from itertools import islice

from livetrain._accuracy import NOT_MEASURED, in_words, on_curve
from livetrain._control import Outcome
from livetrain._project.editing.corrections import tools_for
from livetrain._project.exploring.explorer import MARK, REGION
from livetrain._project.images.folder import FolderImages
from livetrain._project.images.viewer import NO_IMAGE, NO_LABELS, ViewerImages
from livetrain._project.messages import Question, text_of
from livetrain._project.results.measurements import counted
from livetrain._project.results.previews import PreviewList
from livetrain._project.settings import Settings
from livetrain._project.training.training import Training
from livetrain._project.workbench import Workbench
from livetrain.recipes import list_recipes


def notes_of(bench: Workbench) -> str:
    project, notes = bench.project, map(text_of, bench.messages.notes)
    if bench.start_progress:
        return " ".join(notes)
    images, training, previews = project.images, project.training, project.previews
    is_unusual = any(x.is_partial or x.past for x in previews) or not bench.settings.preview_every
    lines = [
        _on_run(training),
        _on_previews(previews, bench.settings) * (is_unusual or not project.folder),
    ]
    lines += (
        _on_folder(images)
        if isinstance(images, FolderImages)
        else _on_layers(images, training, bench)
    )
    if len(project.explorer.models) > 1:
        lines.insert(0, f'You work on the model "{project.explorer.model}".')
    if project.explorer.outlines:
        lines.append("The tables cover only the region that you have drawn.")
    lines += [*_on_left_out(images, training), _on_device(training), *notes]
    return " ".join(filter(None, lines))


def problems_of(bench: Workbench) -> list[str]:
    images, training = bench.project.images, bench.project.training
    found = [*bench.messages.problems.values(), training.run.obstacle if training.run else ""]
    if image := images.current:
        left_out = training.left_out.get(image)
        found += [
            image.problem,
            f"The network does not learn from this image. {left_out}" * bool(left_out),
        ]
    found.append(images.label_doubt if isinstance(images, FolderImages) else "")
    return list(filter(None, dict.fromkeys(found)))


def question_of(bench: Workbench) -> Question | None:
    return bench.messages.question or bench.project.images.question


def count_of(bench: Workbench) -> str:
    """Until the image on screen has been measured, the list's count stands in."""
    image, measured = bench.project.images.current, bench.project.measurements.current
    if measured:
        return measured.text
    return counted(image.count) if image and image.count is not None and not image.is_stale else ""


def accuracy_of(bench: Workbench) -> list[str]:
    project, basis = bench.project, bench.project.basis
    if not project.has_results:
        return [NOT_MEASURED]
    if project.images.tally.squares and (left := project.squares.uncounted):
        return [f"{left:,} more of the images must be predicted first."]
    lines = in_words(
        project.squares.accuracy(basis), basis.measuring, len(project.images.with_results)
    )
    curve = project.scoring.curve
    return list(filter(None, [*lines, curve and on_curve(curve)]))


def on_exploring(bench: Workbench) -> str:
    """Say what the plot lacks, and then what it shows."""
    project, live = bench.project, bench.project.explorer.live
    if not project.has_results:
        return "There are no results yet. Paint, and press Train."
    lines = [f"{x.title} is left out. {text}" for x, text in islice(live.problems.items(), 1)]
    if left := live.waiting:
        lines.append(f"Measuring: {left:,} to go…")
    return "\n".join([*lines, plot.summary if (plot := project.explorer.plot) else ""])


def accuracy_in_brief(bench: Workbench) -> str:
    count = sum(map(len, bench.project.squares.held_out.values()))
    return f"{count} square{'s' * (count > 1)}" if count else "not measured"


def _on_run(training: Training) -> str:
    """Say what is unusual about who trains the run, or about what Train will do."""
    run, model = training.run, training.model
    advice = model.config.advice if model else ""
    if training.is_busy and training.current.has_other_settings:
        effect = "gets no new strokes" if training.current.has_other_labels else "keeps its own"
        return f"The settings have changed, and this run {effect}. Choose Model > Start over."
    if training.is_busy:
        return advice and f"{advice} Choose Model > Start over."
    if run and run.is_live:
        return "Another process is training this run. It goes on if you close this window."
    if training.current.has_other_settings:
        return "The settings have changed, so Train starts a new network."
    if advice:
        return f"{advice} Press Train."
    if run and not run.trainer and training.can_continue:
        how = "died" if run.handle.status.outcome is Outcome.DEAD else "ended"
        return f"The other process has {how}. Press Train to go on here."
    return ""


def _on_previews(previews: PreviewList, settings: Settings) -> str:
    if not (present := previews.present):
        return ""
    model, controller = present.model, present.controller
    if not controller.position:
        if not (settings.preview_every or controller.snapshot):
            return "For a preview, press Update now under Settings."
        return (
            "The preview is coming."
            if model.snapshot
            else "The preview comes after the first steps."
        )
    text = controller.caption(model.run) if model.run else ""
    text = f"The preview is from the model {model.file.stem}." if model.file else text
    for past in (x.past for x in previews if x.past and x.controller.position):
        shown = "Another layer shows" if present.shows_images else "The outlines show"
        text += f" {shown} epoch {past.epoch}."
    if present.is_partial:
        text += " It covers the middle of the view. The results will cover all of the image."
    return text


def _on_folder(images: FolderImages) -> Iterator[str]:
    yield images.current.warning
    yield from images.shown.opened.notes if images.shown else ()
    if changed := [x.title for x in images.tally.in_doubt if x is not images.current]:
        yield f"{_some(changed)} changed since you labelled it. Go there to say if the labels fit."
    if bad := [x.title for x in images.tally.with_bad_file if x is not images.current]:
        yield f"The label file of {_some(bad)} is not used. Go there to see why."
    if images.aside:
        names = _some([record.name for record in images.aside])
        yield f"The labels of {names} are kept, but fit no image here."


def _on_layers(images: ViewerImages, training: Training, bench: Workbench) -> Iterator[str]:
    image, run = images.current, training.run
    if len(images.images) > 1:
        yield f"The network learns from {len(images.images)} images."
    if image and image.labels and image.labels not in bench.layers:
        yield "The Labels layer is gone, but its strokes still count. New brings it back."
    if image and image.source.is_partial:
        yield "Only the parts with strokes were kept: open the image to see the rest."
    if image and image.labels and run and run.is_live and run.model and not run.model.makes_images:
        if not run.feed:
            yield "This run does not learn from strokes."
        elif not (run.trainer or run.takes_labels):
            yield "New strokes are not used until you train this run here."
        elif not image.is_confirmed:
            yield "To learn from these labels too, choose them under Labels."


def next_step_of(bench: Workbench) -> str:
    if progress := bench.start_progress:
        return f"{progress.activity or 'Getting ready'}…"
    project, settings = bench.project, bench.settings
    if bench.brush.tool == MARK:
        kind = (marking := project.explorer.marking).kinds.names[marking.chosen]
        return f"Click a few objects that are {kind}, and then some of another kind."
    if bench.brush.tool == REGION:
        return "Drag around the part of this image that is to be measured."
    if bench.step == "export" and project.has_results:
        return "Press Export results, and choose a folder for the tables and the report."
    if bench.step == "measure" and project.is_trained:
        return _next_in_measuring(bench)
    text = _next_in_painting(bench)
    is_unmeasured = project.is_trained and tools_for(settings) and not project.squares.held_out
    return f"{text} {NOT_MEASURED}" if is_unmeasured else text


def _next_in_measuring(bench: Workbench) -> str:
    squares, settings = bench.project.squares, bench.settings
    if squares.is_on_its_way:
        left = squares.uncounted
        return f"Predicting all images first: {left:,} to go…" if left else "Drawing a square…"
    if not (square := squares.on_screen):
        return (
            "Press Show a square. Correct all in it, and the next one comes. With about 15 "
            "squares you know how right the result is."
        )
    what = "each object that touches" if settings.finds_objects else "all that is in"
    slices = f", on slices {square.start[-3]} to {square.stop[-3] - 1}" if square.ndim == 3 else ""
    how = tools_for(settings).get(bench.brush.tool or "", "Then press The square is right.")
    return f"Correct {what} the yellow square{slices}. {how}"


def _next_in_painting(bench: Workbench) -> str:
    project, settings, training = bench.project, bench.settings, bench.project.training
    images, instructions = project.images, list_recipes()[settings.kind].instructions
    if tool := bench.brush.tool:
        return tools_for(settings).get(tool, "")
    if settings.image_folder:
        return "" if training.run else "Press Train to learn from the folder."
    if not (image := images.current):
        return NO_IMAGE
    if (
        images.editor
        and images.editor.drawn.is_checked
        and (project.is_trained or training.is_busy)
    ):
        return "This image is checked: the network learns from it, and only you change it."
    if project.is_trained and settings.makes_images:
        return "Hide the preview's layer to compare."
    if project.is_trained and settings.sparse:
        is_learning = training.main_action == "Pause"
        paint = "paint on it" if is_learning else f"paint on it and press {training.main_action}"
        return (
            f"Where the result is wrong, {paint}, or use a tool. When it looks right, go to step 3."
        )
    if training.is_busy or project.is_trained:
        is_coming = bool(project.folder) and not training.current.has_other_labels
        return "The first result comes in a few seconds." * is_coming
    if settings.makes_images:
        is_clean = isinstance(images, ViewerImages) and images.target
        return f"{'It learns from the clean image.' if is_clean else instructions} Press Train."
    if isinstance(images, ViewerImages) and not (images.current and images.current.labels):
        return NO_LABELS
    if images.tally.labelled or image.has_labels(settings.read_options):
        return "Press Train when you are ready. You can go on painting while it learns."
    return f"{instructions} Then press Train."


def _on_left_out(images: FolderImages | ViewerImages, training: Training) -> Iterator[str]:
    if others := [image.title for image in training.left_out if image is not images.current]:
        yield f"The network does not learn from {_some(others)}. Go there to see why."


def _on_device(training: Training) -> str:
    trainer = training.run.trainer if training.run and training.run.is_live else None
    return f"It trains on {trainer.device}. {trainer.gpu_note}".strip() if trainer else ""


def _some(names: list[str]) -> str:
    return names[0] + f" and {len(names) - 1} more" * (len(names) > 1)
