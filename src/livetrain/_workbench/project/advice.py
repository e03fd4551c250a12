"""What the dock says about a project, and about what to do next."""

from typing import TYPE_CHECKING

from livetrain._io.stack import Stack, describe
from livetrain._workbench.status import describe_previews
from livetrain.recipes import list_recipes

if TYPE_CHECKING:
    from livetrain._workbench.project.project import Project


def advice_on_project(project: "Project") -> list[str]:
    bench, shown = project.bench, project.shown
    lines = [
        project.browser.wanted.warning,
        _next_step(project),
        *(shown.opened.notes if shown else ()),
    ]
    left_out = project.training.left_out
    if others := [image for image in left_out if image is not project.browser.wanted]:
        more = f" and {len(others) - 1} more" * (len(others) > 1)
        lines.append(
            f"The network does not learn from {others[0].title}{more}. Open it to see why."
        )
    return [describe_previews(bench), *lines] if _has_unusual_preview(project) else lines


def summary(project: "Project") -> str:
    """Count the images, and those that are done."""
    label_files, images = project.bench.settings.label_file_use, project.images
    checked = sum(image.is_checked(label_files) for image in images)
    return f"{len(images):,} image{'s' * (len(images) != 1)}" + f", {checked:,} checked" * bool(
        checked
    )


def describe_size(image: Stack) -> str:
    step = image.spacing.get("X") if image.unit else None
    pixel = f", {abs(step):.3g} {image.unit}" if step else ""
    return describe(image.pixels.shape) + pixel


def _next_step(project: "Project") -> str:
    bench, settings = project.bench, project.bench.settings
    if tool := bench.brush.tool:
        return project.corrections.tools[tool]
    if project.checked and (bench.trained_run or bench.is_busy):
        return "This image is checked: the network learns from it, and only you change it."
    if bench.trained_run and settings.makes_images:
        return "Hide the preview's layer to compare. Export results writes all images."
    if bench.trained_run:
        is_learning = bench.main_action == "Pause"
        paint = "paint on it" if is_learning else f"paint on it and press {bench.main_action}"
        return f"Where the result is wrong, {paint}, or correct it under Results."
    if bench.is_busy:
        return "The first result comes in a few seconds."
    if any(image.has_labels(settings.label_file_use) for image in project.images):
        return "Press Train when you are ready. You can go on painting while it learns."
    press = "Press" if settings.makes_images else "Then press"
    return f"{list_recipes()[settings.kind].instructions} {press} Train."


def _has_unusual_preview(project: "Project") -> bool:
    bench = project.bench
    is_unusual = (x.is_partial or x.past for x in bench.previews)
    return bool(project.pairs) and (any(is_unusual) or not bench.settings.preview_every)
