"""A CUDA stream for previews, so that their kernels do not queue behind training's."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor

from livetrain._engine.trees import map_leaves
from livetrain._integrity import Weights


class PreviewStream:
    """One preview's way onto that stream and back. Make it on the thread that asks.

    For a model that is not on exactly one CUDA device, it does nothing.
    """

    def __init__(self, weights: Weights) -> None:
        devices = {weight.device for weight in weights.values() if weight.is_cuda}
        self._caller = torch.cuda.current_stream(devices.pop()) if len(devices) == 1 else None
        self._input_ready = self._caller.record_event() if self._caller is not None else None

    @contextmanager
    def on_own_stream(self) -> Iterator[None]:
        """Wrap the preview. Its kernels have ended when the block has."""
        if self._caller is None:
            yield
            return
        stream = _stream_on(self._caller.device)
        stream.wait_event(self._input_ready)  # type: ignore[arg-type]
        try:
            with torch.cuda.stream(stream):
                yield
        finally:
            stream.synchronize()

    def hand_back(self, output: Any) -> None:
        """Keep the next preview from reusing an output's memory while the caller reads it."""

        def lend(leaf: Any) -> Any:
            if self._caller and isinstance(leaf, Tensor) and leaf.device == self._caller.device:
                leaf.record_stream(self._caller)
            return leaf

        if self._caller:
            map_leaves(lend, output)


@cache
def _stream_on(device: torch.device) -> "torch.cuda.Stream":
    return torch.cuda.Stream(device)
