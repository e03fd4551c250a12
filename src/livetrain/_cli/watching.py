"""``livetrain watch``: curves and findings in the terminal."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from time import sleep

import numpy as np
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

import livetrain as lt
from livetrain._cli.terminal import describe, printable
from livetrain._control import History, by_metric
from livetrain._runs.handles import status_of
from livetrain._runs.remote import Link

_SECONDS = 0.5
_BARS = "▁▂▃▄▅▆▇█"
_MAX_CURVES, _NAME_WIDTH = 12, 24
_STYLES = {"info": "cyan", "warning": "yellow", "error": "red"}


class _Watched:
    """One run, and what has been printed of it."""

    def __init__(self, path: Path) -> None:
        self._link, self._reader = (
            Link(path),
            lt.load_run(path, weights=False).follow(weights=False),
        )
        self._reported: set[tuple[str, str]] = set()
        self._logged: object = None
        self.read()

    def read(self) -> None:
        self.seen = self._link.look()
        self._run = self._reader.read()
        self._status = status_of(self._run, self.seen)

    def new_findings(self) -> Iterator[Text]:
        for finding in self._run.findings:
            if (key := (finding.code, finding.message)) not in self._reported:
                self._reported.add(key)
                yield Text(printable(f"{self._run.path}: {finding}"), _STYLES[finding.severity])

    def new_lines(self) -> Iterator[Text]:
        """For a log, which cannot be redrawn: one for each new state or epoch."""
        history, status = self._run.history, self._status
        if (position := (status.state, status.epoch)) != self._logged:
            self._logged = position
            values = (f"{name} {history[name].values[-1]:.4g}" for name in _shown(history))
            headline = f"{self._run.path}: {describe(status)}"
            yield Text(printable(" · ".join([headline, *values])))

    def draw(self, width: int) -> RenderableType:
        history, table = self._run.history, Table.grid(padding=(0, 2))
        table.add_column(max_width=_NAME_WIDTH, no_wrap=True)
        for name in _shown(history):
            values = np.asarray(history.arrays(name, 0)[1])
            line = sparkline(values, min(80, max(10, width - _NAME_WIDTH - 16)))
            table.add_row(Text(printable(name)), Text(f"{values[-1]:<10.4g}"), Text(line, "cyan"))
        rates = ", ".join(dict.fromkeys(f"{rate:.3g}" for rate in self._status.learning_rates))
        state = describe(self._status) + f" · learning rate {rates}" * bool(rates)
        return Group(Text(printable(str(self._run.path)), "bold"), Text(state), table)


def watch(paths: Sequence[Path]) -> None:
    runs, console = [_Watched(path) for path in paths], Console(soft_wrap=True)
    with suppress(KeyboardInterrupt), Live(console=console, auto_refresh=False) as live:
        while True:
            for run in runs:
                for text in (
                    *run.new_findings(),
                    *(() if console.is_terminal else run.new_lines()),
                ):
                    console.print(text)
            if console.is_terminal:
                live.update(Group(*(run.draw(console.width) for run in runs)), refresh=True)
            if not any(run.seen.alive for run in runs):
                return
            sleep(_SECONDS)
            for run in runs:
                run.read()


def sparkline(values: np.ndarray, width: int) -> str:
    """Draw the means of equal parts. The first tenth sets no scale: a loss is far higher there."""
    with np.errstate(all="ignore"):
        means = np.array([part.mean() for part in np.array_split(values, min(width, len(values)))])
        later = means[len(means) // 10 :]
        later = later[np.isfinite(later)] if np.isfinite(later).any() else np.zeros(1)
        heights = np.nan_to_num((means - later.min()) / (np.ptp(later) or 1)).clip(0, 1)
    bars = (_BARS[round(height * (len(_BARS) - 1))] for height in heights)
    return "".join(bar if math.isfinite(x) else "!" for bar, x in zip(bars, means, strict=True))


def _shown(history: History) -> list[str]:
    return [name for names in by_metric(history).values() for name in names][:_MAX_CURVES]
