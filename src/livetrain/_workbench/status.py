"""What the dock says about its state, and about what to do next."""

from typing import TYPE_CHECKING

from livetrain._control import Outcome
from livetrain._workbench.selection import NO_IMAGE, NO_LABELS
from livetrain.recipes import list_recipes

if TYPE_CHECKING:
    from livetrain._workbench.open_layers import OpenLayers
    from livetrain._workbench.workbench import Workbench


def advice_on_layers(layers: "OpenLayers") -> list[str]:
    bench, selection = layers.bench, layers.selection
    run = bench.run
    if run and run.model_file:
        return [describe_previews(bench) if selection.images else NO_IMAGE]
    if not run or not (bench.is_busy or not run.worker or layers.pair_of_pick):
        return [_next_step(layers)]
    lines = [describe_previews(bench)] if run.config else []
    if run.config and not (run.feed or run.makes_images) and selection.picks[0].labels:
        lines.append(
            "New strokes are not used until you train this run here."
            if run.store
            else "This run does not learn from strokes."
        )
    if run.feed and any(pair.labels not in selection.layers for pair in run.pairs):
        lines.append(
            "A Labels layer is gone, but its strokes still count. To paint on them again, "
            "press Stop, New and Train."
        )
    if any(pair.source.is_partial for pair in run.pairs):
        lines.append("Only the parts with strokes were kept: open the image to see the rest.")
    return lines


def advice_on_run(bench: "Workbench") -> list[str]:
    """Say what is unusual about who trains the run, or about what Train will do."""
    run = bench.run
    advice = run.config.advice if run and run.config else ""
    if not run or bench.is_busy:
        return [advice and f"{advice} Choose Model > Start over."]
    if not run.worker and run.is_live:
        return ["Another process is training this run. It goes on if you close this window."]
    if bench.has_other_settings:
        return ["The settings have changed, so Train starts a new network."]
    if advice:
        trains_anew = run.can_fine_tune if run.model_file else bench.project
        return [advice, "Press Train." if trains_anew else "Choose Model > Start over."]
    if run.handle.is_read_only and bench.can_continue:
        how = "died" if run.handle.status.outcome is Outcome.DEAD else "ended"
        return [f"The other process has {how}. Press Train to go on here."]
    return []


def describe_previews(bench: "Workbench") -> str:
    previews = bench.visible_previews
    present = [p.controller for p in previews if not p.past and p.controller.position]
    past = [p.past.epoch for p in previews if p.past and p.controller.position]
    if not previews:
        return "No image of this run is visible, so there is no preview."
    if not present:
        if not (bench.settings.preview_every or previews[0].controller.snapshot):
            return "For a preview, press Update now under Settings."
        is_trained = bench.run and bench.run.trained_snapshot
        return (
            "The preview is coming." if is_trained else "The preview comes after the first steps."
        )
    text = max(present, key=lambda controller: controller.position or ()).caption
    if bench.run and bench.run.model_file:
        text = f"The preview is from the model {bench.run.model_file.stem}."
    if past:
        shown = "Another layer shows" if previews[0].shows_images else "The outlines show"
        text += f" {shown} epoch {past[0]}."
    if any(preview.is_partial for preview in previews):
        text += " It covers the middle of the view. The results will cover all of the image."
    return text


def _next_step(layers: "OpenLayers") -> str:
    bench, pick = layers.bench, layers.selection.picks[0]
    settings = bench.settings
    if settings.image_folder:
        return "Press Train to learn from the folder."
    if pick.image and settings.makes_images:
        how = "It learns from the clean image." if pick.target else ""
        return f"{how or list_recipes()[settings.kind].instructions} Press Train."
    if not (pick.image and pick.labels):
        return NO_LABELS if pick.image else NO_IMAGE
    press = (
        f"{list_recipes()[settings.kind].instructions} Then press" if settings.sparse else "Press"
    )
    adds = bench.run and bench.run.feed and bench.can_continue and not bench.has_other_settings
    return f"{press} Train{', to add this image to what the network has learnt' if adds else ''}."
