"""What the dock says about its state, and about what to do next."""

from typing import TYPE_CHECKING

from livetrain._workbench.selection import NO_IMAGE, NO_LABELS
from livetrain.recipes import list_recipes

if TYPE_CHECKING:
    from livetrain._workbench.workbench import Workbench


def status_lines(bench: "Workbench") -> list[str]:
    run, selection = bench.run, bench.selection
    if bench.is_starting:
        return ["Getting ready…"]
    if not run or not (bench.is_busy or run.handle.is_read_only or bench.pair_of_pick):
        return [_next_step(bench)]
    lines = [_describe_previews(bench)] if run.config else []
    if run.handle.is_read_only and run.is_live:
        lines.insert(0, "Another process is training this run.")
    elif run.handle.is_read_only and not run.obstacle:
        lines.insert(0, "The other process has ended. Press Continue to train the run here.")
    if run.config and not run.feed and selection.picks[0].labels:
        lines.append(
            "New strokes are not used while the run is read-only."
            if run.store
            else "This run does not learn from strokes."
        )
    if run.feed and any(pair.labels not in selection.layers for pair in run.pairs):
        lines.append(
            "A Labels layer is gone, but its strokes still count. To paint on them again, "
            "press Stop, New and Continue."
        )
    if any(pair.source.is_partial for pair in run.pairs):
        lines.append("Only the parts with strokes were kept: open the image to see the rest.")
    return lines


def _next_step(bench: "Workbench") -> str:
    settings, pick = bench.settings, bench.selection.picks[0]
    if settings.image_folder:
        return "Press Train to learn from the folder."
    if not (pick.image and pick.labels):
        return NO_LABELS if pick.image else NO_IMAGE
    press = (
        f"{list_recipes()[settings.kind].instructions} Then press" if settings.sparse else "Press"
    )
    can_add = bench.run and bench.run.feed and bench.can_continue
    return f"{press} Train{', or Continue to add this image to the last run' if can_add else ''}."


def _describe_previews(bench: "Workbench") -> str:
    previews = bench.visible_previews
    present = [p.controller for p in previews if not p.past and p.controller.position]
    past = [p.past.epoch for p in previews if p.past and p.controller.position]
    if not previews:
        return "No image of this run is visible, so there is no preview."
    if not present:
        is_coming = bench.settings.preview_every or previews[0].controller.snapshot
        return (
            "The preview comes after the first steps."
            if is_coming
            else "For a preview, press Preview > Update now."
        )
    text = max(present, key=lambda controller: controller.position or ()).caption
    if past:
        text += f" The outlines show epoch {past[0]}."
    if any(preview.is_partial for preview in previews):
        text += " It covers the middle of the view. Zoom in, or press Use to predict all of it."
    return text
