"""Knowing the samples of training again in an evaluation."""

from statistics import fmean

import numpy as np
from torch import Tensor

from livetrain._integrity.data.batches import features_of, fingerprints_of, is_plain
from livetrain._integrity.tracing.step_inspection import harmlessly

_COMPARED = 32


class TrainedSamples(set[float]):
    """The fingerprints of those that there has been time to look at."""

    def share_in(self, inputs: Tensor | None) -> float:
        """Go by the first few samples of a batch."""
        if not (self and inputs is not None and is_plain(inputs)):
            return 0.0
        with harmlessly(), np.errstate(all="ignore"):
            first = fingerprints_of(features_of(inputs.detach()[:_COMPARED]))
        return fmean(each in self for each in first)

    def are_all_in(self, inputs: Tensor | None) -> bool:
        """Whether a batch is the whole training set."""
        is_large = inputs is not None and is_plain(inputs) and len(inputs) >= len(self)
        return is_large and self.share_in(inputs) == 1
