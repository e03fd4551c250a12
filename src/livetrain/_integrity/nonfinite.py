"""The ``non-finite`` report: which line made a NaN, and the cure for that op."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor

from livetrain._control import Finding, Severity
from livetrain._integrity.evidence import Evidence, Fault
from livetrain._integrity.sites import Trail, at, sites
from livetrain._integrity.tensors import is_finite
from livetrain._integrity.tracer import Origin

_CURES = {
    ("softmax", "_softmax", "_log_softmax", "_scaled_dot", "logsumexp"): (
        "A row is -inf throughout or holds +inf. Leave one entry of each masked row unmasked."
    ),
    ("log", "xlogy"): (
        "Keep the argument of the logarithm above zero, as in x.clamp_min(1e-8).log(), or use "
        "a loss that takes logits. torch.where does not protect the gradient: clamp first."
    ),
    ("sqrt", "rsqrt", "pow", "linalg_vector_norm", "std"): (
        "A root is NaN below zero, and its gradient is infinite at zero. Keep the argument "
        "positive, as in (x + 1e-8).sqrt(). If it is a power that overflowed, lower the "
        "learning rate or scale the data down."
    ),
    ("div", "reciprocal"): "The divisor reached zero. Add a small constant to it, such as 1e-8.",
    ("exp", "cosh", "sinh"): (
        "It overflowed. Clamp its argument, or use logsumexp, log_softmax or softplus."
    ),
    ("acos", "asin", "atanh"): "Clamp its argument to just inside the range from -1 to 1.",
    ("nll_loss", "mean", "var"): (
        "It averaged over nothing: every target was ignored, or the selection was empty. Skip "
        "such batches, or sum and divide by the count clamped to at least 1."
    ),
}
_OVERFLOW = (
    "The numbers outgrew their type. Lower the learning rate, normalise the inputs or clip "
    "the gradients; in float16, use a GradScaler or bfloat16."
)
IN_GRADIENTS = "NaN or infinity is in the gradients"
_BAD_INPUT = "Mend or drop that sample, or replace such values on loading with torch.nan_to_num."
_BAD_WEIGHT = (
    "Load finite weights. If training made them so, lower the learning rate or clip the gradients."
)


def fault(subject: str, culprits: Sequence[Tensor], trail: Trail) -> Fault:
    """Make the fault for ``subject``, which is a phrase such as "The loss is nan"."""
    return Fault(f"{subject}.", partial(_explain, subject, culprits, trail))


def _explain(subject: str, culprits: Sequence[Tensor], seen: Trail, evidence: Evidence) -> Finding:
    finding = partial(Finding, code="non-finite", severity=Severity.ERROR)
    origin = _first_origin(culprits, evidence)
    if origin is None:
        for name, tensor in evidence.batch_tensors():
            if not is_finite(tensor):
                where = evidence.locate(~tensor.isfinite())
                message = f"{subject}. The input {name} holds NaN or infinity{where}."
                return finding(message=message, hint=_BAD_INPUT, sites=sites(noticed=seen))
        hint = (
            "Look for a log, root or division that reaches zero, or lower the learning rate."
            + evidence.trace_hint()
        )
        return finding(message=f"{subject}.", hint=hint, sites=sites(noticed=seen))

    root = origin.earlier if origin.earlier and _is_to_blame(origin.earlier, evidence) else origin
    cause, hint = _describe(root, evidence)
    trails = {"first_used" if root.entered is not None else "made": root.call.trail}
    if root is not origin and origin.call.trail != root.call.trail:
        cause += f", and {origin.call.op}{at(origin.call.trail)} turned it into NaN"
        trails["became_NaN"] = origin.call.trail
    found = sites(**trails) or sites(noticed=seen)
    return finding(message=f"{subject}. {cause}.", hint=hint, sites=found)


def _first_origin(culprits: Sequence[Tensor], evidence: Evidence) -> Origin | None:
    if evidence.tracer is None:
        return None
    origins = (evidence.tracer.origin_of(tensor) for tensor in culprits)
    return next(filter(None, origins), evidence.tracer.last_bad_number)


def _is_to_blame(infinity: Origin, evidence: Evidence) -> bool:
    """Tell an overflow or a bad sample from the -inf of a mask, wherever that was built."""
    if infinity.entered is None:
        return not infinity.is_deliberate
    return evidence.name_in_batch(infinity.entered) is not None


def _describe(origin: Origin, evidence: Evidence) -> tuple[str, str]:
    call, value = origin.call, "NaN" if origin.is_nan else "infinity"
    if origin.entered is None:
        op = f"The gradient of {call.op}" if call.in_backward else call.op
        cure = next((cure for ops, cure in _CURES.items() if call.op.startswith(ops)), _OVERFLOW)
        return f"{op}{at(call.trail)} made {value}", _BAD_WEIGHT if call.in_optimizer else cure

    used = f"already held {value} when {call.op}{at(call.trail)} used it"
    if name := evidence.anatomy.name_of(origin.entered):
        return f"The weight {name} {used}", _BAD_WEIGHT
    if name := evidence.name_in_batch(origin.entered):
        return f"The input {name} {used}{evidence.locate(~origin.entered.isfinite())}", _BAD_INPUT
    return (
        f"An input of shape {list(origin.entered.shape)} {used}",
        f"It came from the data, from numpy or from native code. {_BAD_INPUT}",
    )
