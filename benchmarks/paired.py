"""Comparing two timings on a machine whose speed drifts."""

import math
import random
import statistics


def ratio(variant, baseline, pairs):
    """Time the two back to back, in random order; describe the median ratio and its 95% range."""
    variant(), baseline()
    order, ratios = random.Random(0), []
    for _ in range(pairs):
        times = {call: call() for call in order.sample([variant, baseline], 2)}
        ratios.append(times[variant] / times[baseline])
    ratios.sort()
    cut = max(0, int(pairs / 2 - 0.98 * math.sqrt(pairs)))
    return f"{statistics.median(ratios):6.3f}   ({ratios[cut]:.3f} to {ratios[-1 - cut]:.3f})"
