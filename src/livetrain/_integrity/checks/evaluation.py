"""The ``dropout-in-eval`` and ``batchnorm-moved`` checks: evaluating as if it were training."""

import linecache
import re
from collections.abc import Iterator

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from livetrain._control import Finding, Severity
from livetrain._integrity.checks.modes import has_dropout
from livetrain._integrity.model_index import ModelIndex
from livetrain._integrity.sites import at, listing, sites, stack_here
from livetrain._integrity.source_lines import running_modules
from livetrain._integrity.tracing.step_inspection import TorchCall

_ATTENTION = "scaled_dot_product_attention"


def dropout_in_eval(call: TorchCall, index: ModelIndex) -> Finding | None:
    """Check a call for dropout that does not follow the mode of the module that makes it."""
    if call.name == _ATTENTION:
        share = call.argument(4, "dropout_p", 0)
    elif "dropout" in call.name and call.argument(2, "training", call.kwargs.get("train")):
        share = call.argument(1, "p")
    else:
        return None
    modules = running_modules() if share else []
    is_layer = bool(modules) and isinstance(modules[0], _DropoutNd)
    owner = next((each for each in modules if not isinstance(each, _DropoutNd)), None)
    if owner is None or owner.training:
        return None
    names, stack = {id(each): name for name, each in index.modules.items()}, stack_here()
    line = linecache.getline(*stack[0]) if stack else ""
    # Monte Carlo dropout is switched on in so many words.
    is_meant = id(modules[0]) in names if is_layer else bool(re.search(r"train\w*=True", line))
    if call.name == _ATTENTION:
        hint = "Pass dropout_p=p if self.training else 0."
    elif is_layer:
        hint = "Make the nn.Dropout an attribute of its module, and call model.eval() last."
    else:
        hint = "Pass training=self.training, or use an nn.Dropout layer."
    name = names.get(id(owner), type(owner).__name__)
    return Finding(
        code="dropout-in-eval",
        severity=Severity.INFO if is_meant else Severity.WARNING,
        message=f"Dropout with p={share:g} is on{at(stack)}, though layer {name} is in eval mode. "
        "So validation and predictions are noisy, and worse than they could be.",
        hint=hint,
        sites=sites(dropout=stack),
        layer=name,
    )


def forward_in_train_mode(
    module: nn.Module, index: ModelIndex, *, is_gan: bool
) -> Iterator[Finding]:
    """Report what a forward outside training does, since this module is still in train mode."""
    names = {id(each): name for name, each in index.modules.items()}
    inside = {names.get(id(m), ""): m for m in module.modules() if m.training}
    norms = {name: m for name, m in inside.items() if isinstance(m, _BatchNorm)}
    stack = stack_here()
    if any(map(_is_being_refreshed, norms.values())):
        return
    above = (linecache.getline(path, line - n) for path, line in stack[:1] for n in (1, 2, 3))
    # A GAN draws its samples in train mode, and Monte Carlo dropout switches to it just before.
    is_meant = is_gan or any(".train()" in line for line in above)
    severity = Severity.INFO if is_meant else Severity.WARNING
    if moved := [name for name, norm in norms.items() if norm.running_mean is not None]:
        yield Finding(
            code="batchnorm-moved",
            severity=severity,
            message=f"A forward outside training{at(stack)} runs in train mode, and so moves the "
            f"BatchNorm statistics of {listing(moved)}. no_grad() does not prevent that.",
            hint="Call model.eval() before it, and model.train() afterwards.",
            sites=sites(forward=stack),
            layer=moved[0],
        )
    if dropping := [name for name, m in inside.items() if has_dropout(m)]:
        yield Finding(
            code="dropout-in-eval",
            severity=severity,
            message=f"A forward outside training{at(stack)} runs in train mode, so dropout is on "
            f"in {listing(dropping)}. Its results are noisy, and worse than they could be.",
            hint="Call model.eval() before it, and model.train() afterwards.",
            sites=sites(forward=stack),
            layer=dropping[0],
        )


def _is_being_refreshed(norm: _BatchNorm) -> bool:
    count = norm.num_batches_tracked
    return norm.momentum is None or (count is not None and not count.item())
