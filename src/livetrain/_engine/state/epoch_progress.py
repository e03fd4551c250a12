"""How far the epoch under way has come."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass
class EpochProgress:
    """Its steps so far, their seconds, and the sum and the count of each value that they logged."""

    steps: int = 0
    seconds: float = 0.0
    totals: dict[str, tuple[float, int]] = field(default_factory=dict)

    def add_step(self, values: Mapping[str, float], seconds: float) -> None:
        self.steps += 1
        self.seconds += seconds
        for name, value in values.items():
            total, count = self.totals.get(name, (0.0, 0))
            self.totals[name] = total + value, count + 1

    def means(self) -> dict[str, float]:
        return {name: total / count for name, (total, count) in self.totals.items()}
