"""What is marked on the curves: findings, checkpoints, the best epoch, and what the user did."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from livetrain._control import Finding, Mark, Severity
from livetrain._runs.handles import RunHandle

SEVERITY_COLOURS = {
    Severity.INFO: "#3D9BD9",
    Severity.WARNING: "#D18A00",
    Severity.ERROR: "#E5484D",
}
CHECKPOINT, _OTHER = "checkpoint", "note"
TICK_COLOURS = {
    "pause": "#8C8C8C",
    "strokes": "#009E73",
    "rate": "#CC79A7",
    "rewind": "#D5401E",
    "command": "#3D9BD9",
    _OTHER: "#8F78E0",
    CHECKPOINT: "#B8A800",
}


@dataclass(frozen=True)
class Marks:
    """All that is marked at one moment. ``best`` and ``chosen`` are steps."""

    events: Sequence[Mark] = ()
    checkpoints: Sequence[Mark] = ()
    findings: Sequence[Finding] = ()
    best: Mark | None = None
    chosen: int | None = None

    @classmethod
    def of(cls, run: RunHandle, chosen: int | None) -> "Marks":
        steps, epoch = run.checkpoint_steps, run.best_epoch
        kept = tuple(Mark(step, CHECKPOINT, f"epoch {n}") for n, step in steps.items())
        step = None if epoch is None else steps.get(epoch)
        best = None if step is None else Mark(step, "best", f"best: epoch {epoch}")
        return cls(run.history.marks, kept, run.findings, best, chosen)

    @cached_property
    def ticks(self) -> dict[str, list[int]]:
        """The steps of each colour of tick."""
        steps = {kind: set[int]() for kind in TICK_COLOURS}
        for mark in self.events:
            is_known = mark.kind in TICK_COLOURS and mark.kind != CHECKPOINT
            steps[mark.kind if is_known else _OTHER].add(mark.step)
        steps[CHECKPOINT].update(mark.step for mark in self.checkpoints)
        return {kind: sorted(each) for kind, each in steps.items()}

    @property
    def key(self) -> str:
        """Rich text that says what the visible marks mean."""
        shown = (kind for kind, steps in self.ticks.items() if steps)
        ticks = [
            f"<span style='color: {TICK_COLOURS[kind]}'>▮</span>&nbsp;{kind}" for kind in shown
        ]
        best = [f"▼ {self.best.text}".replace(" ", "&nbsp;")] if self.best else []
        return "&nbsp; ".join(f"<nobr>{entry}</nobr>" for entry in (*best, *ticks))

    def around(self, step: float, reach: float) -> list[str]:
        """Say what is marked near a step."""
        findings = (Mark(finding.step, finding.code) for finding in self.findings)
        marks = (*self.checkpoints, *filter(None, [self.best]), *self.events, *findings)
        near = (mark for mark in marks if abs(mark.step - step) <= reach)
        return list(dict.fromkeys(mark.text or mark.kind for mark in near))
