"""The ``inplace-write`` and ``graph-reused`` reports."""

import re
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from livetrain._control import Finding, Severity
from livetrain._integrity.faults import Fault, FaultContext
from livetrain._integrity.sites import CallStack, at, sites, stack_here
from livetrain._integrity.tensors import storage_of
from livetrain._integrity.tracing.graph import SavedTensor, nodes_behind, saved_by
from livetrain._integrity.tracing.tracer import Call, Tracer, Write

_SHAPE_IN_MESSAGE = re.compile(r"inplace operation: \[\S+ \[([\d, ]*)\]\]")

_STEPPED_EARLY = (
    "The optimizer stepped while another loss still needed these weights. If that loss should "
    "not train this network, detach the network's output in it, or pass inputs= to its "
    "backward(). If it should, run the forward again after the step, or step after the "
    "last backward."
)
_WROTE_WEIGHT = "Move the write to after backward(), or to before the forward."
_WROTE_ACTIVATION = (
    "Use the out-of-place form there (y = y + x for y += x, inplace=False), or write to a clone()."
)


def explain_overwrite(
    torch_error: str, roots: Sequence[Tensor], backward: CallStack, context: FaultContext
) -> Finding:
    """Explain torch's "modified by an inplace operation"."""
    affected = [s for node in nodes_behind(roots) for s in saved_by(node) if s.torch_error()]
    # Backward runs the youngest node first, so that is the one that raised.
    saved = max(affected, key=lambda s: (s.torch_error() == torch_error, s.number), default=None)
    if saved and saved.number in context.earlier_nodes:
        return explain_reuse(roots, backward, context)
    if saved:
        return _report(saved, _overwrite_of(saved, context.tracer), backward, context)

    # Some nodes, such as that of an in-place op on a view, do not show what they saved.
    match = _SHAPE_IN_MESSAGE.search(torch_error)
    shape = tuple(map(int, re.findall(r"\d+", match[1]))) if match else ()
    write = context.tracer.last_write_of_shape(shape) if context.tracer else None
    written = write.call.stack if write else ()
    return Finding(
        code="inplace-write",
        severity=Severity.ERROR,
        message=f"A tensor of shape {list(shape)} was saved for backward and overwritten"
        f"{at(written)}, before the backward{at(backward)} used it.",
        hint=_WROTE_ACTIVATION + ("" if write else context.trace_hint()),
        sites=sites(overwritten=written, backward=backward),
    )


def trap_hidden_writes(roots: Sequence[Tensor], tracer: Tracer) -> None:
    """Make backward raise if it uses a tensor that was overwritten behind torch's back.

    A write through ``.data`` does not count as a new version, so torch would compute a
    wrong gradient in silence. Only a node that really runs raises.
    """
    for node in nodes_behind(roots):
        for saved in saved_by(node):
            write = _overwrite_of(saved, tracer)
            if write and not saved.torch_error():
                explain = partial(_report, saved, write, stack_here())
                node.register_prehook(partial(_raise_hidden_write, explain))


def _raise_hidden_write(explain: "partial[Finding]", gradients: object) -> None:
    raise Fault("A tensor that backward needs was overwritten through .data.", explain)


def _overwrite_of(saved: SavedTensor, tracer: Tracer | None) -> Write | None:
    """Return the first write that came after the tensor was saved."""
    creator = tracer.creator_of(saved.number) if tracer else None
    if tracer is None or creator is None:
        return None
    writes = tracer.writes_to(saved.tensor)
    return next((write for write in writes if _overwrites(write, saved, creator)), None)


def _overwrites(write: Write, saved: SavedTensor, creator: Call) -> bool:
    if write.call.index <= creator.index:
        return False
    if write.made_it:  # `weight.data = other` swaps the memory under a saved parameter
        return isinstance(saved.tensor, nn.Parameter)
    by_the_node_itself = write.call.next_node == saved.number + 1 and write.in_graph
    is_harmless = write.in_function or write.is_idle  # unless torch itself objects
    return not by_the_node_itself and (not is_harmless or bool(saved.torch_error()))


def _report(
    saved: SavedTensor, write: Write | None, backward: CallStack, context: FaultContext
) -> Finding:
    name = context.model_index.name_of(saved.tensor)
    creator = context.tracer.creator_of(saved.number) if context.tracer else None
    saved_at = creator.stack if creator else ()
    if write:
        stepped, written_at = write.call.in_optimizer, write.call.stack
        writer = "optimizer.step()" if stepped else ".data =" if write.made_it else write.call.op
    else:
        step = _step_since(saved.number, saved.tensor, context)
        stepped, written_at = step is not None, step or ()
        writer = "optimizer.step()" if stepped else "an in-place write"

    subject = name or f"A tensor of shape {list(saved.tensor.shape)}"
    saver = f" by {creator.op if creator else saved.node.name()}" if not name else ""
    hint = _STEPPED_EARLY if stepped else _WROTE_WEIGHT if name else _WROTE_ACTIVATION
    return Finding(
        code="inplace-write",
        severity=Severity.ERROR,
        message=f"{subject} was saved for backward{saver}{at(saved_at)} and overwritten by "
        f"{writer}{at(written_at)}, before the backward{at(backward)} used it.",
        hint=hint + ("" if creator and write else context.trace_hint()),
        sites=sites(saved=saved_at, overwritten=written_at, backward=backward),
    )


def _step_since(node_number: int, tensor: Tensor, context: FaultContext) -> CallStack | None:
    """Return the line of an optimizer step that has written a tensor since a node was made."""
    storage = storage_of(tensor)
    for update in context.updates.values():
        if update.next_node > node_number and any(
            storage_of(p) is storage for p in update.parameters
        ):
            return update.stack
    return None


def check_recomputed(module: nn.Module, backward: CallStack, context: FaultContext) -> Fault | None:
    """Check a module that activation checkpointing runs again, which torch does not."""
    node = torch._C._current_autograd_node()
    if node is None:
        return None
    number = node._sequence_nr()
    for parameter in module.parameters(recurse=False):
        if (step := _step_since(number, parameter, context)) is not None:
            finding = Finding(
                code="inplace-write",
                severity=Severity.ERROR,
                message=f"{context.model_index.name_of(parameter)} was overwritten by "
                f"optimizer.step(){at(step)}, before the backward{at(backward)} recomputed its "
                "forward.",
                hint=_STEPPED_EARLY,
                sites=sites(overwritten=step, backward=backward),
            )
            return Fault.of(finding)
    return None


def reaches_earlier_step(roots: Sequence[Tensor], context: FaultContext) -> bool:
    """Whether backward would reach, through an earlier step's graph, a weight stepped since."""
    return any(
        context.model_index.has(child.variable)
        and _step_since(node._sequence_nr(), child.variable, context) is not None
        for node in nodes_behind(roots)
        if node._sequence_nr() in context.earlier_nodes
        for child, _ in node.next_functions
        if child and hasattr(child, "variable")
    )


def explain_reuse(roots: Sequence[Tensor], backward: CallStack, context: FaultContext) -> Finding:
    """Explain a backward pass through a graph that another has already used."""
    numbers = [node._sequence_nr() for node in nodes_behind(roots)]
    if min(numbers, default=-1) < context.earlier_nodes.stop:
        message = f"The backward{at(backward)} ran through the graph of an earlier step."
        hint = (
            "Something is carried from step to step with its graph: a hidden state, a running "
            "total or a cached tensor. Carry tensor.detach() instead, or compute it again in "
            "each step. retain_graph=True only hides this."
        )
    else:
        message = f"The backward{at(backward)} ran through a graph that a backward had freed."
        hint = (
            "If both losses should train the shared part, add them and call backward() once. "
            "If the first should not, detach the shared tensor in it. If the tensor is carried "
            "over from an earlier batch, carry tensor.detach()."
        )
    return Finding(
        code="graph-reused",
        severity=Severity.ERROR,
        message=message,
        hint=hint,
        sites=sites(backward=backward),
    )
