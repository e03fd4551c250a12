"""What the names of curves mean: which share a plot, which rates an epoch, and their colours."""

import re
from collections.abc import Iterable
from colorsys import hls_to_rgb

# Before a metric's name, or as in TensorBoard's "Loss/val" after it. "loss_val" may be a value.
_PART = "(?i)^(?:{0})[/_](?=.)|(?<=.)/(?:{0})$"
_VALIDATION = re.compile(_PART.format("val|valid|validation|eval"))
_TRAINING = re.compile(_PART.format("train|training"))
# After Okabe and Ito's colours, which stay apart for colour-blind eyes.
_COLOURS = ("#3D9BD9", "#E08E00", "#009E73", "#CC79A7", "#D5401E", "#8F78E0", "#9C9A00")
_GOLDEN_RATIO = 0.618034


def is_validation(name: str) -> bool:
    return _VALIDATION.search(name) is not None


def by_metric(names: Iterable[str]) -> dict[str, list[str]]:
    """Group the names of curves, such as ``{"loss": ["loss", "val/loss"]}``. Losses come first."""
    groups: dict[str, list[str]] = {}
    for name in names:
        part = _VALIDATION if is_validation(name) else _TRAINING
        groups.setdefault(part.sub("", name, count=1), []).append(name)
    order = sorted(groups, key=_rank)
    return {metric: sorted(groups[metric], key=is_validation) for metric in order}


def _rank(metric: str) -> int:
    if "loss" not in (word := metric.lower()):
        return 3
    return 0 if word == "loss" else 1 if "total" in word else 2


def main_loss(names: Iterable[str]) -> str:
    """Return a validation's loss or else that of training, the whole before its parts; or ""."""
    losses = (
        x for metric, own in by_metric(names).items() if "loss" in metric.lower() for x in own
    )
    return max(losses, key=is_validation, default="")


def curve_colour(index: int) -> str:
    """Return ``#rrggbb``. No two indices have the same, and each shows on light and on dark."""
    if index < len(_COLOURS):
        return _COLOURS[index]
    hue, lightness = index * _GOLDEN_RATIO % 1, (0.42, 0.55)[index % 2]
    return "#" + "".join(f"{round(255 * x):02X}" for x in hls_to_rgb(hue, lightness, 0.55))
