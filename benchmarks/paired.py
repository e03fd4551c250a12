"""Comparing two timings on a machine whose speed drifts."""

import math
import operator
import random
import statistics


def compare(variant, baseline, pairs, how=operator.truediv):
    """Time the two back to back, in random order; describe the median result and its 95% range."""
    variant(), baseline()
    order, results = random.Random(0), []
    for _ in range(pairs):
        times = {call: call() for call in order.sample([variant, baseline], 2)}
        results.append(how(times[variant], times[baseline]))
    results.sort()
    cut = max(0, int(pairs / 2 - 0.98 * math.sqrt(pairs)))
    return f"{statistics.median(results):7.3f}   ({results[cut]:.3f} to {results[-1 - cut]:.3f})"
