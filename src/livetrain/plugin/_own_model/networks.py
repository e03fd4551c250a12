"""Where the network of a preview comes from: a worker's replica, or a run's saved weights."""

import copy
from collections.abc import Callable
from typing import Any

import livetrain as lt
from livetrain._control import AnySnapshot, BadInput
from livetrain._io.stack import Stack
from livetrain._jobs import TrainedModel
from livetrain._project import RunPreviews
from livetrain._runs.handles import LocalRun, RunHandle
from livetrain.recipes import PredictSettings, RecipeConfig

Predict = Callable[[Any, Any], Any]


class Networks:
    """``model`` stands for that of a run in another process. A recipe's run needs none.

    Attributes
    ----------
    ndim, channels
        What the model's first convolution takes. The channels are None if that is not known.
    predict : callable or None
        The user's own way to run it.
    """

    def __init__(self, run: RunHandle, model: Any, predict: Predict | None) -> None:
        self._run = run
        self.previews = RunPreviews(run.worker if isinstance(run, LocalRun) else None, self._read)
        recipe = run.settings.get("recipe") if model is None else None
        if isinstance(run, LocalRun):
            model, predict = run.worker.task.model, predict or run.worker.task.predict
        elif isinstance(recipe, dict):
            predict = predict or _predict_with_recipe
        self._model, self.predict = model, predict
        layers = model.modules() if model is not None else ()
        first = next(
            (x for x in layers if hasattr(x, "kernel_size") and hasattr(x, "weight")), None
        )
        is_3d = (
            first.weight.ndim == 5
            if first
            else isinstance(recipe, dict) and recipe.get("ndim") == 3
        )
        self.ndim = 3 if is_3d else 2
        self.channels: int | None = getattr(first, "in_channels", None) or None

    def _read(self, snapshot: AnySnapshot) -> Any:
        if self._model is not None:
            (network := copy.deepcopy(self._model)).load_state_dict(snapshot.state_dict())
            return network.eval()
        if not (self._run.folder and "recipe" in self._run.settings):
            raise BadInput(
                "A run's folder holds its weights, but not its network. Give attach one that "
                "they fit: model=Net()."
            )
        config = RecipeConfig.of(lt.load_run(self._run.folder, weights=False))
        return TrainedModel(config, config.recipe.load_model(snapshot.state_dict()))


def forward(network: Any, x: Any) -> Any:
    """Run a network on ``x``, on its device and in its type."""
    import torch

    x = torch.as_tensor(x) if hasattr(x, "__array__") else x
    weight = next((each for each in network.parameters() if each.is_floating_point()), None)
    if weight is not None and torch.is_tensor(x):
        x = x.to(weight.device, weight.dtype if x.is_floating_point() else x.dtype)
    return network(x)


def _predict_with_recipe(model: TrainedModel, x: Any) -> Any:
    return model.predict(Stack.of(x[0].numpy(), x.ndim - 2), PredictSettings())
