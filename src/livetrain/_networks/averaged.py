"""The model of each built-in recipe: a network that learns, and an average of it that predicts."""

import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from livetrain._control import BadInput
from livetrain.recipes import BUILT_IN_NETWORKS, Network, Recipe, name_of_network


class Start(NamedTuple):
    """The network that the learner has started as, and its share in the average."""

    network: nn.Module
    share: float


class AveragedModel(nn.Module):
    """``learner`` takes the steps; ``average`` follows it and predicts.

    At a learning rate that keeps reacting to new labels, single steps make the prediction
    flicker. Their average does not. ``config`` is a dataclass that is stored with the weights.
    """

    config: Any
    learner: nn.Module
    average: nn.Module
    averaged_steps: int
    max_gradient: float | None = None

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def trained_weights(self) -> list[nn.Parameter]:
        return [each for each in self.learner.parameters() if each.requires_grad]

    def start_average(self) -> None:
        """Give the average the learner's weights. Only `learn` changes it from now on."""
        if not set(self.learner.parameters()).isdisjoint(self.average.parameters()):
            name = self.config.network
            raise BadInput(
                f"{name} returns the same weights each time. Make it build a new network."
            )
        self.average.requires_grad_(False).load_state_dict(self.learner.state_dict())

    def copy_to_fine_tune(self) -> Self:
        model = copy.deepcopy(self)
        model.learner.load_state_dict(model.average.state_dict())
        return model

    def learn(
        self, optimizer: torch.optim.Optimizer, ranks: int, age: int, start: Start | None = None
    ) -> None:
        """Take a step along the gradients. ``age`` counts the steps since the labels changed."""
        if ranks > 1:
            _average_gradients(self.learner, ranks)
        if self.max_gradient:
            nn.utils.clip_grad_norm_(self.learner.parameters(), self.max_gradient)
        optimizer.step()
        # The average is short at first and after a change, so that it shows what was just learnt.
        weight = max(8 / (age + 24), 1 / self.averaged_steps)
        own, kept = _floats(self.average), weight * start.share if start else 0
        with torch.no_grad():
            torch._foreach_lerp_(own, _floats(self.learner), (weight - kept) / (1 - kept))
            if start:
                torch._foreach_lerp_(own, _floats(start.network), kept)
            for name in self._infinite_buffers:
                self.average.get_buffer(name).copy_(self.learner.get_buffer(name))

    @cached_property
    def _infinite_buffers(self) -> list[str]:
        """The mean of two such ones is NaN. An attention mask is one."""
        return [name for name, each in self.learner.named_buffers() if each.isinf().any()]

    def get_extra_state(self) -> dict[str, Any]:
        return asdict(self.config)

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.config = self.config.from_stored(state)


class NetworkRecipe(Recipe):
    """A recipe whose model is an `AveragedModel`, of its own network or one that is chosen."""

    network: Network | None = None

    @abstractmethod
    def model_for(self, weights: Mapping[str, Any]) -> AveragedModel:
        """Build a model that a state dict fits. Raise `ValueError` if its settings are wrong."""

    def with_network(self, network: Network) -> Self:
        recipe = copy.copy(self)
        recipe.network = network
        return recipe

    def channel_names(self, model: Any) -> Sequence[str]:
        return model.config.channel_names

    def describe_input(self, model: Any) -> str:
        names = self.channel_names(model)
        return f"It takes the channels {list(names)}, in this order." * bool(names)

    def load_model(self, weights: Mapping[str, Any]) -> Any:
        try:
            model = self.model_for(weights)
            model.load_state_dict(weights)
        except BadInput:
            raise
        except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
            if self.network and name_of_network(self.network) not in BUILT_IN_NETWORKS:
                raise BadInput(
                    f"The weights do not fit the network {name_of_network(self.network)} "
                    f"({error!s:.300}). Give the network as it was in training."
                ) from error
            raise BadInput(
                f"The run's weights do not fit its recipe ({error!s:.300}). Restore the run "
                "from a backup, or train again."
            ) from error
        return model.eval()


def _floats(network: nn.Module) -> list[Tensor]:
    return [t for t in (*network.parameters(), *network.buffers()) if t.is_floating_point()]


def _average_gradients(network: nn.Module, ranks: int) -> None:
    """Average in one message. So small a network has nothing to gain from DDP's overlapping."""
    gradients = [p.grad for p in network.parameters() if p.grad is not None]
    flat = torch.cat([gradient.flatten() for gradient in gradients]) / ranks
    torch.distributed.all_reduce(flat)
    for gradient, part in zip(gradients, flat.split([g.numel() for g in gradients]), strict=True):
        gradient.copy_(part.view(gradient.shape))
