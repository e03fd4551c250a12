"""The weights that the small U-Net starts from for objects. ``scripts/pretraining`` makes them."""

import math
from importlib.resources import files

import torch
from safetensors.torch import load

from livetrain._networks import Start, place
from livetrain.segmentation._networks.config import ModelConfig
from livetrain.segmentation._networks.unet import UNet

_STEM = "down.0.0.conv.weight"
_FADING_STEPS = 10_000


class PretrainedStart:
    """Keeps a share of the pretrained weights in a model's average (Wortsman et al. 2022).

    With few labels the learner forgets much of what those know, and the mean of both is better
    than either. The share fades, because a learner that has moved far has no good mean with them.
    """

    def __init__(self, config: ModelConfig, device: torch.device) -> None:
        self._network = pretrained(config) if config.start_share else None
        if self._network:
            place(self._network, device)

    def at(self, config: ModelConfig, step: int) -> Start | None:
        share = config.start_share * math.exp(-step / _FADING_STEPS)
        return Start(self._network, share) if self._network and share else None


def can_be_pretrained(config: ModelConfig) -> bool:
    return (config.network, config.size) == ("unet", "small")


def pretrained(config: ModelConfig) -> UNet:
    """Return it on the CPU. It has learnt on one channel, which the config's ``mix`` now makes."""
    stored = load((files(__package__) / "weights" / f"{config.ndim}d.safetensors").read_bytes())
    with torch.device("cpu"):  # whatever the user's default is
        weights = {name: each.float() for name, each in stored.items()}
        network = UNet(config, len(weights["bias"]), torch.Generator())
        weights[_STEM] = weights[_STEM] * torch.tensor(config.mix).view(-1, *[1] * config.ndim)
    # Where slices are far apart, a layer sees only one. It acts as if those beside it were alike.
    for name, own in network.named_parameters():
        if own.ndim == 5 and own.shape[2] == 1:
            weights[name] = weights[name].sum(dim=2, keepdim=True)
    if network.stride[0] == 1:
        smooth, detail = weights["head"][:, :1], weights["head"][:, 1:]
        weights["head"] = torch.cat([smooth, detail.unflatten(1, (2, -1)).mean(dim=1)], dim=1)
    network.load_state_dict(network.state_dict() | weights)
    return network
