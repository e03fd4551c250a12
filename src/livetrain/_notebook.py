"""A run as HTML, for a notebook. All text from the run is escaped.

The plots are inline SVG that is drawn here, so that a server needs no plotting library.
"""

import math
from collections.abc import Mapping, Sequence
from html import escape

from livetrain._control import Arrays, Finding, History, Severity, by_metric, curve_colour

_MAX_PLOTS = 8
_COLOURS = {Severity.INFO: "#3D9BD9", Severity.WARNING: "#D18A00", Severity.ERROR: "#E5484D"}
Points = list[tuple[float, float]]

_LEFT, _TOP, _WIDTH, _HEIGHT = 56, 6, 250, 120
_MAX_POINTS = 250
_HUGE = 1e300  # the difference of two larger values may overflow


def run_as_html(
    status: str,
    history: History,
    findings: Sequence[Finding],
    best_epoch: int | None,
    best_step: int | None,
) -> str:
    """Return HTML with no script and no colour for its text, so that it suits any theme."""
    metrics = by_metric(history)
    last = max([history.last_step, *(branch.last_step for branch in history.abandoned)])
    plots = []
    for metric in list(metrics)[:_MAX_PLOTS]:
        curves = {name: history.arrays(name, 0) for name in metrics[metric]}
        plots.append(_plot(curves, [each.curves for each in history.abandoned], last, best_step))
    rates = history.learning_rates
    if held := {name: rates.arrays(name, 0) for name in list(rates)[:_MAX_PLOTS]}:
        branches = [each.learning_rates for each in history.abandoned]
        plots.append(_plot(held, branches, last, None, held_until=history.last_step))
    best = "" if best_epoch is None else f" · best epoch {best_epoch} (dotted)"
    parts = [
        f"<p><b>{escape(status)}</b>{best}</p>",
        f'<div style="display: flex; flex-wrap: wrap; gap: 12px">{"".join(plots)}</div>',
    ]
    if (more := len(metrics) - _MAX_PLOTS) > 0:
        parts.append(f"<p>{more:,} more metrics are in <code>history.to_dataframe()</code>.</p>")
    parts += map(_finding, findings) if findings else ["<p>No problems found.</p>"]
    # The classes keep Jupyter from reading the text between two dollar signs as a formula.
    html = f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
    return html.encode(errors="replace").decode()


def _finding(finding: Finding) -> str:
    is_open = " open" * (finding.severity is Severity.ERROR)
    severity = f'<b style="color: {_COLOURS[finding.severity]}">{finding.severity}</b>'
    summary = escape(f"{finding.code}: {finding.message}")
    return (
        f"<details{is_open}><summary>{severity} {summary}</summary>"
        f'<pre style="white-space: pre-wrap">{escape(str(finding))}</pre></details>'
    )


def _plot(
    curves: Mapping[str, Arrays],
    abandoned: Sequence[Mapping[str, Arrays]],
    last_step: int,
    best_step: int | None,
    held_until: int | None = None,
) -> str:
    """Draw curves under their legend. With ``held_until``, each value holds until the next."""
    lines = {name: _points(arrays, held_until) for name, arrays in curves.items()}
    values = [y for line in lines.values() for _, y in line if abs(y) < _HUGE]
    low, high = min(values, default=0.0), max(values, default=1.0)
    if low == high:
        low, high = low - (abs(low) or 1), high + (abs(high) or 1)

    def x_of(step: float) -> str:
        return f"{_WIDTH * step / max(1, last_step):.1f}"

    def path(line: Points, colour: str, opacity: float) -> str:
        moves, is_joined = [], False
        for step, value in line:
            if is_drawn := abs(value) < _HUGE:
                y = _HEIGHT * min(99.0, max(-99.0, (high - value) / (high - low)))
                moves.append(f"L{x_of(step)} {y:.1f}" if is_joined else f"M{x_of(step)} {y:.1f}h0")
            is_joined = is_drawn
        return (
            f'<path d="{"".join(moves)}" fill="none" stroke="{colour}" opacity="{opacity}" '
            f'stroke-width="{5 if len(line) == 1 else 1.5}" stroke-linecap="round"/>'
        )

    shapes, legend = [], []
    for index, (name, line) in enumerate(lines.items()):
        colour = curve_colour(index)
        for branch in (each[name] for each in abandoned if name in each):
            shapes.append(path(_points(branch, held_until and branch[0][-1]), colour, 0.3))
        shapes.append(path(line, colour, 1))
        latest = "".join(f" {value:.4g}" for value in curves[name][1][-1:])
        legend.append(f'<span style="color: {colour}">■</span>&nbsp;{escape(name)}{latest}')
    if best_step is not None:
        dotted = 'stroke="currentColor" stroke-dasharray="1 3"'
        shapes.append(f'<path d="M{x_of(best_step)} 0v{_HEIGHT}" {dotted}/>')
    right, bottom = _LEFT + _WIDTH, _TOP + _HEIGHT
    return (
        f'<div style="width: {right + 6}px; overflow-wrap: anywhere">{" ".join(legend)}<br>'
        f'<svg width="{right + 6}" height="{bottom + 20}" font-size="11" fill="currentColor">'
        f'<path d="M{_LEFT - 3} {_TOP}V{bottom + 3}H{right}" fill="none" stroke="currentColor" '
        'opacity="0.4"/>'
        f'<text x="{_LEFT - 6}" y="{_TOP + 6}" text-anchor="end">{high:.3g}</text>'
        f'<text x="{_LEFT - 6}" y="{bottom}" text-anchor="end">{low:.3g}</text>'
        f'<text x="{_LEFT}" y="{bottom + 16}">0</text>'
        f'<text x="{right}" y="{bottom + 16}" text-anchor="end">step {last_step:,}</text>'
        # An inner svg clips what is abandoned, which may be far out of range.
        f'<svg x="{_LEFT - 3}" y="{_TOP - 3}" width="{_WIDTH + 6}" height="{_HEIGHT + 6}">'
        f'<g transform="translate(3 3)">{"".join(shapes)}</g></svg></svg></div>'
    )


def _points(arrays: Arrays, held_until: int | None) -> Points:
    """Average a long curve down to a few hundred points."""
    steps, values = arrays
    size = max(1, math.ceil(len(steps) / _MAX_POINTS))
    points: Points = []
    for start in range(0, len(steps), size):
        bucket = values[start : start + size]
        if held_until is not None and points and size == 1:
            points.append((steps[start], points[-1][1]))
        points.append((steps[start + len(bucket) // 2], sum(bucket) / len(bucket)))
    return [*points, (held_until, values[-1])] if held_until and points else points
