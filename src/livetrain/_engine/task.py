"""What to train: the user's model, data and step, checked once."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from livetrain._control import BadInput, EpochResult
from livetrain._engine.accelerated import accumulation_of, sampler_with_state
from livetrain._engine.buffers import Buffers
from livetrain._engine.options import is_count
from livetrain._engine.schedulers import may_have_scheduler, unlisted_schedulers
from livetrain._engine.sharding import reshard
from livetrain._engine.stateful import check_stateful
from livetrain._engine.trees import to_device_of
from livetrain._integrity import mark_as_users, stack_of_caller

Optimizers = Optimizer | Sequence[Optimizer] | Mapping[str, Optimizer]
Predict = Callable[[Any, Any], Any]


class Trainable:
    """What every worker trains, whoever runs the loop. `Task` describes the arguments."""

    epoch_length: int | None = None
    """How many steps an epoch has, if that is known."""
    on_epoch: Callable[[EpochResult], object] | None = None
    is_resumable = True
    """False for a script, whose state is its own: livetrain only looks at it."""
    rated_by = ""
    """Names the validation data, if that has changed. Only epochs with the same compete."""
    first_step = 0
    """Earlier checkpoints are of another model, which a script has trained before this one."""

    def __init__(
        self,
        model: nn.Module,
        predict: Predict | None = None,
        state: Mapping[str, Any] | None = None,
        replica: Callable[[], nn.Module] | None = None,
    ) -> None:
        if not isinstance(model, nn.Module):
            raise BadInput(
                f"model must be an nn.Module, not {type(model).__name__}. Put several networks "
                "in an nn.ModuleDict."
            )
        _check_callable(optional=True, predict=predict)
        if isinstance(replica, nn.Module) or not (replica is None or callable(replica)):
            raise BadInput("replica must be a function that builds a model: `lambda: Net()`.")
        self.model = model
        self.optimizers: dict[str, Optimizer] = {}
        self.given_groups: dict[str, int] = {}  # how many each optimizer had at first
        self.predict = predict
        self.state = dict(state or {})
        self.replica = replica
        self.defined_at = stack_of_caller()
        check_stateful(self.state)

    @cached_property
    def buffers(self) -> Buffers:
        """As its first worker finds them: the model may be cast or moved until then."""
        return Buffers(self.model)

    def stateful(self) -> dict[str, Any]:
        """Return all that a checkpoint holds besides the model and the optimizers."""
        return self.state


class Task(Trainable):
    """A model, and how to train it. A task does nothing until a `TrainingWorker` runs it.

    Parameters
    ----------
    model : nn.Module
        Several networks go in an ``nn.ModuleDict``. Its train and eval modes are left as given.
    optimizer : Optimizer, list or dict
        One, a list, or ``{name: optimizer}``.
    data : iterable
        One pass over it is an epoch, so it must be re-iterable; but see ``steps_per_epoch``.
    step : callable
        ``step(batch)`` does its own backward and optimizer steps, and returns the loss,
        ``{name: number}`` or None.
    predict : callable, optional
        ``predict(replica, x)`` makes a preview. The default is ``replica(x)``.
    validate : callable, optional
        ``validate(model)`` returns ``{name: number}``, logged as ``val/name``. It runs after
        each epoch, in eval mode; the modes are restored afterwards.
    on_epoch : callable, optional
        ``on_epoch(result)`` runs on the training thread: the place for ``scheduler.step()``.
    state : dict, optional
        What else returns to the last checkpoint with the model: schedulers, scalers, random
        generators, anything with ``state_dict`` and ``load_state_dict``.
    replica : callable, optional
        ``replica()`` builds an empty twin of a model that cannot be copied.
    replay : bool
        Pass False if running a failed step once more, to find its faulty line, would do harm.
    steps_per_epoch : int, optional
        Makes an epoch that many steps of one iterator, which goes on from epoch to epoch and is
        started again when it runs out. ``data`` may then be endless, and a generator.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: Optimizers,
        data: Iterable[Any],
        step: Callable[[Any], Any],
        predict: Predict | None = None,
        validate: Callable[[Any], Mapping[str, Any] | None] | None = None,
        on_epoch: Callable[[EpochResult], object] | None = None,
        state: Mapping[str, Any] | None = None,
        replica: Callable[[], nn.Module] | None = None,
        replay: bool = True,
        steps_per_epoch: int | None = None,
    ) -> None:
        if steps_per_epoch is not None and not is_count(steps_per_epoch, 1):
            raise BadInput(f"steps_per_epoch={steps_per_epoch!r} must be 1 or more, or None.")
        _check_data(data, may_be_one_shot=steps_per_epoch is not None)
        _check_callable(step=step)
        _check_callable(optional=True, validate=validate, on_epoch=on_epoch)
        mark_as_users(step, validate)
        super().__init__(model, predict, state, replica)
        self.optimizers = named_optimizers(optimizer, model)
        self.given_groups = {name: len(x.param_groups) for name, x in self.optimizers.items()}
        self.data = data
        self.step = step
        self.validate = validate
        self.on_epoch = on_epoch
        if on_epoch or validate or may_have_scheduler(step, self.optimizers):
            self.state |= unlisted_schedulers(self.optimizers, self.state)
        self.replay = replay
        self.steps_per_epoch = None if steps_per_epoch is None else int(steps_per_epoch)
        self.epoch_length = self.steps_per_epoch or _length(data)

    def stateful(self) -> dict[str, Any]:
        """Return `state`, and the generators that a DataLoader was given."""
        holders = {"<data>": self.data, "<sampler>": sampler_with_state(self.data)}
        generators = {name: getattr(holder, "generator", None) for name, holder in holders.items()}
        found = {n: g for n, g in generators.items() if isinstance(g, torch.Generator)}
        return found | accumulation_of(self.optimizers.values()) | self.state

    @classmethod
    def supervised(
        cls,
        model: nn.Module,
        optimizer: Optimizers,
        data: Iterable[Any],
        loss_fn: Callable[[Any, Any], Tensor],
        **keywords: Any,
    ) -> Self:
        """Make the usual task: each batch is ``(inputs, targets)``, moved to the model's device.

        The keywords are those of `Task`.
        """
        _check_callable(loss_fn=loss_fn)

        def step(batch: Any) -> Tensor:
            if not isinstance(batch, list | tuple) or len(batch) != 2:
                size = f" of length {len(batch)}" if isinstance(batch, Sized) else ""
                raise BadInput(
                    f"Task.supervised needs (inputs, targets) batches, but got a "
                    f"{type(batch).__name__}{size}. For other batches, write a step for Task()."
                )
            inputs, targets = to_device_of(model, *batch)

            def closure() -> Any:
                for each in optimizers:
                    each.zero_grad()
                loss = loss_fn(model(inputs), targets)
                loss.backward()
                return loss

            if isinstance(optimizers[0], torch.optim.LBFGS):
                return optimizers[0].step(closure)
            loss = closure()
            for each in optimizers:
                each.step()
            return loss

        task = cls(model, optimizer, data, step, **keywords)
        optimizers = list(task.optimizers.values())
        return task


def default_predict(replica: nn.Module, x: Any) -> Any:
    """Run the replica on ``x``, as a tensor on its device."""
    if isinstance(x, np.ndarray):
        x = torch.tensor(x)
    return replica(*to_device_of(replica, x))


def _length(data: Iterable[Any]) -> int | None:
    with suppress(TypeError, NotImplementedError):  # a DataLoader over a stream has no length
        return len(data)  # type: ignore[arg-type]
    return None


def _check_data(data: Any, *, may_be_one_shot: bool) -> None:
    if isinstance(data, Iterator) and not may_be_one_shot:
        raise BadInput(
            f"data is a one-shot {type(data).__name__}, which would be empty after one epoch. "
            "Pass a list, a DataLoader, or an object whose __iter__ starts again. For an endless "
            "stream, pass steps_per_epoch."
        )
    if not (hasattr(data, "__iter__") or hasattr(data, "__getitem__")):
        raise BadInput(f"data must be iterable, like a DataLoader; got {type(data).__name__}.")
    if _length(data) == 0:
        raise BadInput(
            "data is empty. Give it at least one batch; a DataLoader with drop_last=True has "
            "none if the dataset is smaller than a batch."
        )


def _check_callable(*, optional: bool = False, **arguments: object) -> None:
    for name, value in arguments.items():
        if not (callable(value) or (optional and value is None)):
            raise BadInput(f"{name} must be a function, not {type(value).__name__}.")


def named_optimizers(given: Any, model: nn.Module) -> dict[str, Optimizer]:
    if isinstance(given, Mapping):
        named = {str(name): optimizer for name, optimizer in given.items()}
    else:
        listed = given if isinstance(given, list | tuple) else [given]
        named = {str(index): optimizer for index, optimizer in enumerate(listed)}
    if not named or not all(hasattr(o, "param_groups") for o in named.values()):
        raise BadInput("optimizer must be a torch optimizer, a list of them or a dict of them.")
    reshard(model)
    own = {id(parameter) for parameter in model.parameters()}
    held = [p for o in named.values() for group in o.param_groups for p in group["params"]]
    # A lone tensor, or any beside a frozen model, is a prompt or an input that is being learnt.
    may_be_meant = len(held) == 1 or not any(p.requires_grad for p in model.parameters())
    # Copies of another type are master weights, which the step writes back.
    may_be_meant |= {p.dtype for p in held}.isdisjoint(p.dtype for p in model.parameters())
    if own.isdisjoint(map(id, held)) and not may_be_meant:
        raise BadInput(
            "The optimizer shares no parameter with the model, so the model could never learn. "
            "Make it from model.parameters(), after any copying or replacing of the model. "
            "To learn only tensors outside the model, freeze it with requires_grad_(False)."
        )
    return named
