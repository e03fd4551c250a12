"""From an exception to a finding."""

import traceback

import torch
from torch import Tensor

from livetrain._control import Finding, LivetrainError, Severity
from livetrain._integrity import labels, nonfinite, overwrites
from livetrain._integrity.evidence import Evidence, Fault
from livetrain._integrity.sites import Trail, at, frames_of, sites, trail_of
from livetrain._integrity.tensors import is_finite, tensors_in

_ROOTS_IN = {"backward": "tensors", "grad": "outputs"}
# How binary cross-entropy, distributions, multinomial and gradient clipping meet a NaN.
_REFUSALS = ("should be between 0 and 1", "satisfy the constraint", "`nan`", "is non-finite")


def diagnose(error: BaseException, evidence: Evidence) -> Finding | None:
    """Explain an exception, or return None if it is no fault of the graph."""
    if isinstance(error, Fault):
        return error.explain(evidence)
    if targets := labels.bad_targets_in(error):
        return targets.explain(evidence)
    if not isinstance(error, RuntimeError | ValueError):
        return None
    text = str(error)
    if any(words in text for words in _REFUSALS) and (culprits := _non_finite_arguments(error)):
        subject = f"torch refused a tensor with NaN or infinity{at(trail_of(error))}"
        return nonfinite.fault(subject, culprits, trail_of(error)).explain(evidence)
    roots, backward = _failed_pass(error)
    if "modified by an inplace operation" in text:
        return overwrites.explain_overwrite(text, roots, backward, evidence)
    if "backward through the graph a second time" in text:
        return overwrites.explain_reuse(roots, backward, evidence)
    if "does not require grad and does not have a grad_fn" in text:
        return _detached(roots, backward, evidence)
    if "inference tensor" in text.lower():
        return _inference_tensor(trail_of(error))
    return None


def plain_exception(error: BaseException) -> Finding:
    """Report an exception that the guard knows nothing more about."""
    trail = trail_of(error)
    summary = "".join(traceback.format_exception_only(error)).strip()
    if isinstance(error, LivetrainError):
        summary = str(error)
    return Finding(
        code="exception",
        severity=Severity.ERROR,
        message=summary,
        hint="Mend the cause and train again. The model is back at its last good epoch.",
        sites=sites(raised=trail),
    )


def _non_finite_arguments(error: BaseException) -> list[Tensor]:
    """Return the non-finite tensors in the function that raised."""
    frames = frames_of(error)
    values = frames[0][0].f_locals.values() if frames else ()
    return [tensor for tensor in tensors_in(values) if not is_finite(tensor)]


def _failed_pass(error: BaseException) -> tuple[list[Tensor], Trail]:
    """Return the tensors and the line from which the failed backward pass started."""
    for index, (frame, _) in enumerate(frames_of(error)):
        name = _ROOTS_IN.get(frame.f_code.co_name)
        if name and frame.f_globals is vars(torch.autograd):
            return list(tensors_in([frame.f_locals[name]])), trail_of(error, skip=index)
    return [], trail_of(error)


def _detached(roots: list[Tensor], backward: Trail, evidence: Evidence) -> Finding:
    if any(root.is_inference() for root in roots):
        return _inference_tensor(backward)
    last = evidence.tracer.last_in_graph if evidence.tracer else None
    cut = last.trail if last else ()
    message = f"The loss has no graph, so the backward{at(backward)} can reach no parameter."
    if not any(p.requires_grad for p in evidence.anatomy.parameters.values()):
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


def _inference_tensor(trail: Trail) -> Finding:
    return Finding(
        code="inference-tensor",
        severity=Severity.ERROR,
        message=f"A tensor that was made under inference mode entered training{at(trail)}.",
        hint="Make it under torch.no_grad() instead, or clone() it outside inference mode. If it "
        "comes from a cache, a preview may have filled that: fill it before the first preview.",
        sites=sites(used=trail),
    )
