"""From an exception to a finding."""

import traceback

import torch
from torch import Tensor

from livetrain._control import Finding, LivetrainError, Severity
from livetrain._integrity.checks import labels, nonfinite, overwrites
from livetrain._integrity.faults import Fault, FaultContext
from livetrain._integrity.sites import CallStack, at, frames_of, sites, stack_of
from livetrain._integrity.source_lines import assignments
from livetrain._integrity.tensors import is_finite, tensors_in

_ROOTS_IN = {"backward": "tensors", "grad": "outputs"}
# How binary cross-entropy, distributions, multinomial and gradient clipping meet a NaN.
_REFUSALS = ("should be between 0 and 1", "satisfy the constraint", "`nan`", "is non-finite")
_NO_MEMORY = ("out of memory", "can't allocate memory", "not enough memory")
_USE_LESS = (
    "Use smaller batches or a smaller model, and close other programs that use the device. "
    "Validate under torch.no_grad(). A worker with preview_device='cpu' leaves more room."
)
_TRY_AGAIN = "Fix the cause and train again. The model is back at its last checkpoint."
_NOT_PICKLED = (
    "A DataLoader's processes are started by spawn here, so its dataset, transforms and collate_fn "
    "must be pickled. Define them at the top of a module, with no lambda, lock or open file in "
    "them; or use num_workers=0."
)


def diagnose(error: BaseException, context: FaultContext) -> Finding | None:
    """Explain an exception, or return None if it is not a fault of the graph."""
    if isinstance(error, Fault):
        return error.explain(context)
    if is_out_of_memory(error):
        return plain_exception(error)
    if targets := labels.bad_targets_in(error):
        return targets.explain(context)
    if not isinstance(error, RuntimeError | ValueError):
        return None
    text = str(error)
    if any(words in text for words in _REFUSALS) and (bad_tensors := _non_finite_arguments(error)):
        subject = f"torch refused a tensor with NaN or infinity{at(stack_of(error))}"
        return nonfinite.fault(subject, bad_tensors, stack_of(error)).explain(context)
    roots, backward = _failed_pass(error)
    reads_graphs = context.internals.reads_graphs
    if reads_graphs and "modified by an inplace operation" in text:
        return overwrites.explain_overwrite(text, roots, backward, context)
    if reads_graphs and "backward through the graph a second time" in text:
        return overwrites.explain_reuse(roots, backward, context)
    if "does not require grad and does not have a grad_fn" in text:
        return _detached(roots, backward, context)
    if "inference tensor" in text.lower():
        return _inference_tensor(stack_of(error), context)
    return None


def plain_exception(error: BaseException) -> Finding:
    """Report an exception that the guard knows nothing more about."""
    stack = stack_of(error)
    summary = "".join(traceback.format_exception_only(error)).strip()
    if isinstance(error, LivetrainError):
        summary = str(error)
    if is_out_of_memory(error):
        return Finding(
            code="out-of-memory",
            severity=Severity.ERROR,
            message=f"The memory ran out{at(stack)}. {summary[:300]}",
            hint=_USE_LESS,
            sites=sites(raised=stack),
        )
    return Finding(
        code="exception",
        severity=Severity.ERROR,
        message=summary,
        hint=_NOT_PICKLED if _is_from_spawning(error) else _TRY_AGAIN,
        sites=sites(raised=stack),
    )


def is_out_of_memory(error: BaseException) -> bool:
    """The CPU's allocator and MPS raise a plain RuntimeError."""
    is_worded_so = isinstance(error, RuntimeError) and any(x in str(error) for x in _NO_MEMORY)
    return is_worded_so or isinstance(error, torch.OutOfMemoryError | MemoryError)


def _is_from_spawning(error: BaseException) -> bool:
    modules = {frame.f_globals.get("__name__") for frame, _ in frames_of(error)}
    return {"multiprocessing.reduction", "torch.utils.data.dataloader"} <= modules


def _non_finite_arguments(error: BaseException) -> list[Tensor]:
    """Return the non-finite tensors in the function that raised."""
    frames = frames_of(error)
    values = frames[0][0].f_locals.values() if frames else ()
    return [tensor for tensor in tensors_in(values) if not is_finite(tensor)]


def _failed_pass(error: BaseException) -> tuple[list[Tensor], CallStack]:
    """Return the tensors and the line from which the failed backward pass started."""
    for index, (frame, _) in enumerate(frames_of(error)):
        name = _ROOTS_IN.get(frame.f_code.co_name)
        if name and frame.f_globals is vars(torch.autograd):
            return list(tensors_in([frame.f_locals[name]])), stack_of(error, skip=index)
    return [], stack_of(error)


def _detached(roots: list[Tensor], backward: CallStack, context: FaultContext) -> Finding:
    if any(root.is_inference() for root in roots):
        return _inference_tensor(backward, context)
    last = context.tracer.last_in_graph if context.tracer else None
    cut = last.stack if last else ()
    message = f"The loss has no graph, so the backward{at(backward)} can reach no parameter."
    if not any(p.requires_grad for p in context.model_index.parameters.values()):
        message += " Every parameter of the model is frozen."
        hint = "Call requires_grad_(True) on the layers that should learn."
    else:
        message += f" The graph ends with {last.op}{at(cut)}." if last else ""
        hint = (
            "Compute the loss from the model's output with torch ops, outside no_grad(). "
            "detach(), item(), numpy(), torch.tensor(), argmax and comparisons all cut the graph."
        )
    return Finding(
        code="no-gradient",
        severity=Severity.ERROR,
        message=message,
        hint=hint,
        sites=sites(graph_ends=cut, backward=backward),
    )


def _inference_tensor(stack: CallStack, context: FaultContext) -> Finding:
    message = f"A tensor that was made under inference mode entered training{at(stack)}."
    filler = "a validation or a preview" if context.has_previewed else "a validation"
    made: CallStack = ()
    for path, module in context.model_index.modules.items():
        for name, value in (vars(module) | module._buffers).items():
            if isinstance(value, Tensor) and value.is_inference() and not made:
                later = [x for method, x in assignments(module, name) if method != "__init__"]
                made, filler = next(iter(later), ()), "a validation"  # a preview has a replica
                message += f" The model keeps one as {path}.{name}{at(made)}."
    return Finding(
        code="inference-tensor",
        severity=Severity.ERROR,
        message=message,
        hint="Make it under torch.no_grad() instead, or clone() it outside inference mode. If it "
        f"comes from a cache, {filler} may have filled that under inference mode.",
        sites=sites(made=made, used=stack),
    )
