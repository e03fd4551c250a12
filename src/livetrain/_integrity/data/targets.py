"""Checks of the targets: ``target-range``, ``target-mix`` and ``target-mismatch``."""

import math
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from livetrain._control import Finding, Severity
from livetrain._integrity.data.batches import Batch, Numbers, features_of
from livetrain._integrity.loss_hooks import LossCall
from livetrain._integrity.sites import CallStack, at, listing, sites

_ENOUGH, _LONG = 8, 100  # batches
_DISTANCES = "mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"
_BOUNDS = {"Sigmoid": (0, 1), "Softmax": (0, 1), "Tanh": (-1, 1), "Relu": (0, math.inf)}
_RESHAPING = "View", "Squeeze", "Unsqueeze", "Reshape", "UnsafeView", "Expand", "Permute", "Clone"
_TURNS: dict[str, Callable[[Numbers], Numbers]] = {
    "mirrored from left to right": lambda x: x[:, :, ::-1],
    "turned upside down": lambda x: x[:, ::-1],
    "transposed": lambda x: x.swapaxes(1, 2) if x.shape[1] == x.shape[2] else x,
}


class TargetChecks:
    """Each goes by the batches whose step has a single loss.

    ``earlier_values`` are some targets of the trainings before, by the line of their loss. Each
    may have only a part of the classes, as a client does in federated learning.
    """

    def __init__(self) -> None:
        self.earlier_values: dict[CallStack, set[float]] = {}
        self._line: CallStack = ()
        self._class, self._evaluation = math.nan, 0
        self._answers = Counter[tuple[int, int]]()  # by the true and the predicted class
        self._counts, self._values = Counter[object](), set[float]()
        self._gains = {False: list[float](), True: list[float]()}  # by whether it is evaluated

    @property
    def values(self) -> dict[CallStack, set[float]]:
        return {self._line: self._values | self.earlier_values.get(self._line, set())}

    def add(self, batch: Batch, step: int) -> Iterator[Finding | None]:
        self._line, counts = batch.loss_line or self._line, self._counts
        counts["batches"] += 1
        if is_early := counts["batches"] <= 4 * _ENOUGH:
            yield from (self._out_of_range(call) for call in batch.losses)
        if batch.targets is None or not batch.loss or len(batch) < 4:
            return
        targets, loss = batch.targets, batch.loss
        counts["single"] += 1
        is_mask = loss.ignored is not None and loss.target.ndim > 2
        if len(self._values) < 3 and (is_mask or batch.fetch_of_targets):  # not made up, as in MoCo
            self._values.update(np.unique(targets[targets != loss.ignored])[:3].tolist())
        is_of_classes = loss.kernel not in _DISTANCES
        if is_of_classes and targets.shape[1] == 1 and len(batch) >= _ENOUGH:
            # A GAN makes up its targets, and they take turns. Sorted ones stay for a while.
            stays, self._class = self._class == targets[0, 0], float(targets[0, 0])
            is_one = bool((targets == targets[0]).all() and (stays or batch.fetch_of_targets))
            counts["of classes"] += 1
            counts["of one class"] += is_one
            counts["all", self._class] += is_one and len(counts) < 64
        is_of_tokens = loss.ignored is not None and not batch.inputs.is_floating_point()
        if is_early and is_of_tokens and loss.result.ndim == 0 and loss.args[2] is None:
            self._count_padding(targets, loss.args[4])  # it is neither masked nor weighted later
        if is_early and is_of_classes and batch.inputs.ndim == 4 and loss.target.ndim > 2:
            self._count_turns(batch.inputs, loss.target)
        if step % 4 == 0:
            self._add_gain(batch, is_evaluated=False)

    def add_evaluation(self, batch: Batch, number: int) -> None:
        """``number`` counts the evaluations."""
        self._add_gain(batch, is_evaluated=True)
        if number != self._evaluation:
            self._evaluation, self._answers = number, Counter()
        if (loss := batch.loss) and loss.ignored is not None and loss.target.shape == (len(batch),):
            answers = loss.args[0].argmax(1).tolist()
            self._answers.update(zip(loss.target.tolist(), answers, strict=True))

    def _add_gain(self, batch: Batch, *, is_evaluated: bool) -> None:
        """Note by what share the loss is higher with each sample given its neighbour's target."""
        if batch.targets is None or not batch.loss or batch.sample_losses is None or len(batch) < 8:
            return
        target, own = batch.loss.target, batch.sample_losses.mean()
        other = batch.losses_for(target.roll(len(target) // len(batch), 0)).mean()
        if other > 0 and np.ptp(batch.targets, axis=0).any():
            gains = self._gains[is_evaluated]
            gains[:] = [*gains[-(4 if is_evaluated else 16) :], 1 - own / other]

    def judge(self, step: int, *, has_seen_all: bool) -> Iterator[Finding]:
        counts, line = self._counts, self._line
        is_constant = len(self._values) == len(self.values[line]) == 1
        if is_constant and counts["single"] >= _ENOUGH and has_seen_all:
            yield _constant(min(self._values), counts["single"], line)
        filling = [x for x, n in counts.items() if isinstance(x, tuple) and x[0] == "all" and n > 1]
        if len(filling) > 1 and counts["of one class"] >= max(_ENOUGH, 0.6 * counts["of classes"]):
            yield _sorted(counts["of one class"], counts["of classes"], line)
        for key, number in counts.items():
            if not isinstance(key, tuple):
                continue
            if key[0] == "padding" and number > counts["positions"] / 3 and counts["single"] > 3:
                yield _padding(int(key[1]), number / counts["positions"], line)
            by_chance = 4 * counts["by chance", key[1]]
            if key[0] == "turn" and number >= max(_ENOUGH, 0.2 * counts["masks"], by_chance):
                yield _turned(key[1], number, counts["masks"], line)
        trained, evaluated = (np.mean(x or [0]) for x in self._gains.values())
        limit = 0.15 if len(self._gains[True]) > 1 else 0.03  # a model also learns by heart
        if step >= _LONG and len(self._gains[False]) > 15 and trained < limit and evaluated < 0.03:
            yield _unrelated(step, line)
        if trained > 0.3 and self._answers.total() >= 4 * _ENOUGH:
            yield from _renumbered(self._answers, line)

    def _out_of_range(self, call: LossCall) -> Finding | None:
        if not (call.target.is_floating_point() and call.target.ndim and call.target.numel()):
            return None
        bounds, end = _bounds_of(call)
        if not bounds:
            return None
        values, margin = features_of(call.target), 0.3 if end else 1e-3
        is_outside = (values < bounds[0] - margin) | (values > bounds[1] + margin)
        kinds = [len(np.unique(values[where])) for where in (is_outside, ~is_outside)]
        if call.result.ndim and kinds[0] == 1 < kinds[1]:  # it marks labels that are masked out
            return None
        self._counts["outside", call.name] += is_outside.mean() > (0.1 if end else 0)
        if self._counts["outside", call.name] != 3:
            return None
        start = f"The targets of {call.name}{at(self._line)} go from {values.min():.3g} to "
        start += f"{values.max():.3g}, outside the range {bounds[0]} to {bounds[1]}"
        return Finding(
            code="target-range",
            severity=Severity.WARNING,
            message=f"{start} of the model's last {end.lower()}. It can never reach them."
            if end
            else f"{start} that it takes. The loss then has no lower end.",
            hint="Take that activation away, or scale the targets into its range."
            if end
            else "Map them to 0 and 1: divide masks of 0 and 255 by 255. For class numbers, give "
            "cross_entropy integers.",
            sites=sites(loss=self._line),
        )

    def _count_padding(self, targets: Numbers, ignored: int) -> None:
        """Padding fills the ends of rows of several lengths, and comes almost nowhere else."""
        values, ends = np.unique(targets[:, -1], return_counts=True)
        is_pad = targets == (pad := values[ends.argmax()])
        lengths = np.cumprod(is_pad[:, ::-1], axis=1).sum(axis=1)
        self._counts["positions"] += int((targets != ignored).sum())
        if pad != ignored and len(set(lengths)) > 2 and lengths.sum() > 0.98 * is_pad.sum():
            self._counts["padding", pad] += int(lengths.sum())

    def _count_turns(self, inputs: Tensor, target: Tensor) -> None:
        """Count the masks that fit their image far better when they are turned."""
        if inputs.shape[-2:] != target.shape[-2:] or min(target.shape[-2:]) < 8:
            return
        size = min(32, target.shape[-2]), min(32, target.shape[-1])
        last = target.reshape(len(inputs), -1, *target.shape[-2:])[:16, -1:]
        images, masks = (_standardised(each, size) for each in (inputs[:16], last))
        self._counts["masks"] += len(masks)
        for kind, own in ("turn", masks), ("by chance", np.roll(masks, 1, 0)):
            as_it_is = np.abs((images * own).mean(axis=(1, 2)))
            for name, turn in _TURNS.items():
                turned = np.abs((images * turn(own)).mean(axis=(1, 2)))
                self._counts[kind, name] += int((turned > np.maximum(0.5, as_it_is + 0.3)).sum())


def _standardised(images: Tensor, size: tuple[int, int]) -> Numbers:
    planes = torch.nn.functional.adaptive_avg_pool2d(images.detach().cpu().float().mean(1), size)
    values = planes.double().numpy()
    values = values - values.mean(axis=(1, 2), keepdims=True)
    return values / values.std(axis=(1, 2), keepdims=True).clip(1e-12)


def _bounds_of(call: LossCall) -> tuple[tuple[float, float] | None, str]:
    """Return the range that the targets must be in, and the activation if that is the cause."""
    if call.kernel in ("binary_cross_entropy_with_logits", "cross_entropy_loss"):
        return (0, 1), ""
    node = call.args[0].grad_fn if call.kernel in _DISTANCES else None
    while node and node.name().startswith(_RESHAPING):
        node = node.next_functions[0][0]
    name = node.name().partition("Backward")[0] if node else ""
    return _BOUNDS.get(name), name


def _constant(value: float, batches: int, line: CallStack) -> Finding:
    return Finding(
        code="target-mix",
        severity=Severity.INFO if value == 1 else Severity.WARNING,  # as for ordered pairs
        message=f"All targets of the loss{at(line)} in {batches} batches were the same: {value:g}.",
        hint="Look at how they are read. A mask that is divided by 255 and then cast to integers, "
        "or cut at the wrong threshold, has only zeros.",
        sites=sites(loss=line),
    )


def _sorted(alike: int, batches: int, line: CallStack) -> Finding:
    return Finding(
        code="target-mix",
        severity=Severity.WARNING,
        message=f"{alike} of {batches} batches of the loss{at(line)} held only one class: the "
        "samples seem to be sorted by class. The model then forgets each class for the next.",
        hint="Give the DataLoader shuffle=True, or shuffle the data first.",
        sites=sites(loss=line),
    )


def _padding(value: int, share: float, line: CallStack) -> Finding:
    return Finding(
        code="target-mix",
        severity=Severity.WARNING,
        message=f"{share:.0%} of the targets of the loss{at(line)} are padding: the value {value}, "
        "at the ends of the sequences. So the loss looks better than it is.",
        hint=f"Give the loss ignore_index={value}, or set those labels to -100.",
        sites=sites(loss=line),
    )


def _turned(how: str, count: int, masks: int, line: CallStack) -> Finding:
    return Finding(
        code="target-mismatch",
        severity=Severity.WARNING,
        message=f"{count} of {masks} masks of the loss{at(line)} do not lie on their images, but "
        f"would if they were {how}.",
        hint="Flip and turn the image and its mask together, with the same random draw.",
        sites=sites(loss=line),
    )


def _renumbered(answers: Counter[tuple[int, int]], line: CallStack) -> Iterator[Finding]:
    usual = {true: said for (true, said), _ in reversed(answers.most_common())}
    right = sum(answers[true, true] for true in usual) / answers.total()
    renamed = sum(answers[pair] for pair in usual.items()) / answers.total()
    if len(set(usual.values())) == len(usual) > 1 and renamed > max(0.7, right + 0.4):
        pairs = (f"{said} for {true}" for true, said in sorted(usual.items()) if said != true)
        yield Finding(
            code="target-mismatch",
            severity=Severity.WARNING if len(usual) > 2 else Severity.INFO,
            message=f"The evaluation seems to number its classes otherwise than training. The "
            f"model says {listing(pairs, 3)}. So {right:.0%} are right, "
            f"and {renamed:.0%} would be.",
            hint="Make the list of classes once, sort it, and use it for both.",
            sites=sites(loss=line),
        )


def _unrelated(step: int, line: CallStack) -> Finding:
    return Finding(
        code="target-mismatch",
        severity=Severity.INFO,
        message=f"After {step} steps, the loss{at(line)} is hardly higher when the targets are "
        "shuffled among the inputs. So far the model has found no link between the two.",
        hint="If it should have by now, check that inputs and labels are in the same order.",
        sites=sites(loss=line),
    )
