"""The ``mode-changed`` check of a model that trains in eval mode."""

import linecache
from inspect import iscode, isfunction, unwrap

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd
from torch.nn.utils.parametrizations import _SpectralNorm

from livetrain._control import Finding, Severity
from livetrain._integrity.model_index import ModelIndex
from livetrain._integrity.program_hooks import last_switch
from livetrain._integrity.sites import CallStack, at, listing, sites, stack_here

_LINES_ABOVE = 12
_HARMLESS = "seems to change none of its layers, but would change a dropout or a BatchNorm"


class ModeCheck:
    """For the thread that trains.

    Attributes
    ----------
    run : set of bool
        The modes of the forwards with gradients since the last step.
    is_chosen : bool
        Whether the user has handed the model over, in the mode that they want.
    """

    def __init__(self, index: ModelIndex) -> None:
        self.run: set[bool] = set()
        self.is_chosen = True
        self._index, self._expects_training = index, False

    def reset(self) -> None:
        modules = self._index.modules.values()
        self._expects_training = any(each.training and _has_modes(each) for each in modules)
        self.run = set()

    def note_evaluation(self, module: nn.Module) -> None:
        """Before the first step: a switch just above an evaluation was meant for that alone."""
        if self._expects_training or not any(map(_has_modes, module.modules())):
            return
        spans = ((path, range(line - _LINES_ABOVE, line + 1)) for path, line in stack_here())
        above = (linecache.getline(path, line) for path, lines in spans for line in lines)
        self._expects_training = any(".eval()" in line for line in above)

    def check(self, step: CallStack) -> Finding | None:
        modes, self.run = self.run, set()
        self._expects_training |= True in modes
        if modes != {False} or (self.is_chosen and not self._expects_training):
            return None
        modules = self._index.modules
        layers = {name: m for name, m in modules.items() if next(m.children(), None) is None}
        if any(layer.training for layer in layers.values()):
            return None
        affected = [name for name, x in modules.items() if _has_modes(x) or _may_read_mode(x)]
        if not self._expects_training:
            self.is_chosen = True  # once is enough
            return _never_trained(affected, step) if affected else None
        thread, line = last_switch(iter(modules.values()))
        who = f" Thread {thread!r} had switched it to eval mode{at(line)}." if line else ""
        effect = f"changes these layers: {listing(affected)}" if affected else _HARMLESS
        return Finding(
            code="mode-changed",
            severity=Severity.WARNING if affected else Severity.INFO,
            message=f"The whole model went on training in eval mode{at(step)}. That {effect}.{who}",
            hint="Call model.train() after evaluating, or evaluate in validate=, which restores "
            "the modes. To train in eval mode, hand the model over in it.",
            sites=sites(step=step, switched=line),
        )


def has_dropout(module: nn.Module) -> bool:
    if isinstance(module, nn.RNNBase | nn.MultiheadAttention):
        return module.dropout != 0 and getattr(module, "num_layers", 2) > 1
    return isinstance(module, _DropoutNd) and module.p > 0


def _has_modes(module: nn.Module) -> bool:
    return isinstance(module, _DropoutNd | _BatchNorm) or has_dropout(module)


def _may_read_mode(module: nn.Module) -> bool:
    """Whether it keeps statistics in training, or any method of the user's asks for the mode."""
    if isinstance(module, nn.RReLU | _SpectralNorm) or hasattr(module, "weight_u"):
        return True
    own = (x for x in type(module).__mro__ if not x.__module__.startswith("torch."))
    methods = (unwrap(x) for each in own for x in vars(each).values() if isfunction(x))
    codes = [method.__code__ for method in methods if isfunction(method)]
    for code in codes:
        codes += filter(iscode, code.co_consts)
    has_statistics = getattr(module, "track_running_stats", False)
    return has_statistics or any("training" in code.co_names for code in codes)


def _never_trained(layers: list[str], step: CallStack) -> Finding:
    return Finding(
        code="mode-changed",
        severity=Severity.INFO,
        message=f"The whole model trains in eval mode from its first step{at(step)}. That "
        f"changes these layers: {listing(layers)}.",
        hint="Unless that is meant, call model.train(). A pretrained model may come in eval mode.",
        sites=sites(step=step),
    )
