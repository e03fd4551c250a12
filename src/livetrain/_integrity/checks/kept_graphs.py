"""The ``graph-kept`` check: results are kept with their graphs, so that memory grows."""

from collections.abc import Callable
from typing import Any
from weakref import WeakSet

from torch import Tensor

from livetrain._control import Finding, Severity
from livetrain._integrity.sites import CallStack, at, sites, stack_here
from livetrain._integrity.source_lines import line_using
from livetrain._integrity.tracing.graph import GraphToken
from livetrain._integrity.tracing.step_inspection import TorchCall

FOLLOWED = 32
"""So many first graphs are followed. Fewer may well be a window of recent losses."""


class KeptGraphs:
    CALLS = ("add", "add_", "__add__", "__radd__", "__iadd__")

    def __init__(self) -> None:
        self.followed = 0
        self._alive: WeakSet[GraphToken] = WeakSet()
        self._summed_at: CallStack = ()

    def observe(self, call: TorchCall, first_node: int) -> None:
        """Notice a sum that goes on from an earlier step's graph."""
        node = call.result.grad_fn if isinstance(call.result, Tensor) else None
        for child, _ in node.next_functions if node else ():
            if child and not hasattr(child, "variable") and child._sequence_nr() < first_node:
                self._summed_at = stack_here()

    def at_backward(self, roots: list[Tensor]) -> Finding | None:
        """Mark this graph where it begins, since whatever is kept of it leads there."""
        self.followed += 1
        if self.followed > FOLLOWED:
            return self._finding() if len(self._alive) >= FOLLOWED else None
        self._alive.add(token := GraphToken())
        for choose in (min, max) if roots and roots[0].grad_fn else ():
            _start_of(roots[0].grad_fn, choose).metadata[id(self)] = token
        return None

    def _finding(self) -> Finding:
        def has_graph(value: object) -> bool:
            return isinstance(value, Tensor) and value.grad_fn is not None

        kept = self._summed_at or line_using(r"(\.append\(|\+=)\s*{}\s*(\)|$)", has_graph)
        return Finding(
            code="graph-kept",
            severity=Severity.WARNING,
            message=f"The graphs of the last {FOLLOWED} backward passes are all still in memory: "
            f"a loss or an output is kept{at(kept)} with its graph, so memory goes on growing.",
            hint="Keep loss.item() or output.detach() in its place, as in total += loss.item().",
            sites=sites(kept=kept) or sites(backward=stack_here()),
        )


def _start_of(node: Any, choose: Callable[..., Any]) -> Any:
    """Follow the oldest or the newest input of each node, as far as a weight."""
    while inputs := [child for child, _ in node.next_functions if child and child.next_functions]:
        node = choose(inputs, key=lambda child: child._sequence_nr())
    return node
