"""Noticing strokes that the model goes on contradicting."""

from collections import Counter
from collections.abc import Callable, Container
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from livetrain import EpochResult, Finding, Severity
from livetrain._control import Location, report_finding
from livetrain._datasets.examples import Example
from livetrain.segmentation._networks.segmenter import Segmenter
from livetrain.segmentation._training.sampling import PatchSampler

_EVERY, _PLACES, _TIMES = 3, 12, 3  # epochs between looks; places in one; looks until it is sure
_MIN_PIXELS, _CELL, _MAX_REPORTS = 10, 64, 5

AsStrokes = Callable[[Segmenter, Tensor, Tensor], tuple[Tensor, Tensor]]


class _Spot(NamedTuple):
    example: Example
    pixel: int
    value: int


class Contradictions:
    """A task's ``on_epoch``. It tries some strokes at random, and those that failed again.

    ``as_strokes`` takes the model, its maps and the targets, and returns the painted and the
    predicted label values. ``values`` are those of strokes, if the patches have other groups too.
    """

    def __init__(
        self,
        model: Segmenter,
        data: PatchSampler,
        as_strokes: AsStrokes,
        values: Container[int] = (),
    ) -> None:
        self._values = values
        self._model, self._data, self._as_strokes = model, data, as_strokes
        self._suspects = Counter[_Spot]()
        self._reported: set[tuple[str, tuple[int, ...]]] = set()

    def __call__(self, result: EpochResult) -> None:
        data, known = self._data, self._suspects
        strokes = [each for each in data.anchors if not self._values or each[1] in self._values]
        if not strokes or result.epoch % _EVERY or len(self._reported) >= _MAX_REPORTS:
            return
        spots = [spot for spot in known if data.has(*spot[:2])][: _PLACES // 2]
        rng = np.random.default_rng(result.epoch)
        for number in rng.integers(len(strokes), size=_PLACES - len(spots)):
            example, value, pixels = strokes[number]
            spots.append(_Spot(example, int(rng.choice(pixels)), value))
        painted, predicted = self._look_at(spots := list(dict.fromkeys(spots)))
        self._suspects = Counter()
        for spot, truth, guess in zip(spots, painted, predicted, strict=True):
            is_wrong = (at_stroke := guess[truth == spot.value]) != spot.value
            if len(is_wrong) >= _MIN_PIXELS and (share := is_wrong.float().mean().item()) > 0.5:
                self._suspects[spot] = known[spot] + 1
                if self._suspects[spot] >= _TIMES:
                    self._report(spot, int(at_stroke[is_wrong].mode().values), share)

    @torch.no_grad()
    def _look_at(self, spots: list[_Spot]) -> tuple[Tensor, Tensor]:
        model, batch = self._model, self._data.around([spot[:2] for spot in spots])
        inputs = [x.to(model.device) for x in (batch.images, batch.context) if x is not None]
        modes = {module: module.training for module in model.modules()}
        maps = model.eval()(*inputs)
        for module, mode in modes.items():
            module.training = mode
        return self._as_strokes(model, maps.cpu(), batch.targets)

    def _report(self, spot: _Spot, predicted: int, share: float) -> None:
        del self._suspects[spot]
        example, point = spot.example, self._data.location_of(*spot[:2]).point
        if (cell := (example.name, tuple(n // _CELL for n in point))) in self._reported:
            return
        self._reported.add(cell)
        # The dock's pieces have neither the user's names nor the user's coordinates.
        where = "In one place" if example.image.known_range else f"In {example.name}, near {point}"
        finding = Finding(
            code="strokes-contradicted",
            severity=Severity.INFO,
            message=f"{where}, the network goes on giving label {predicted} to {share:.0%} of "
            f"what is painted with label {spot.value}.",
            hint=f"Look at place {len(self._reported)}. If the stroke is wrong, correct it. If "
            "it is right, paint more like it, or choose a larger network.",
            location=Location(example.name, point),
        )
        report_finding(finding)
