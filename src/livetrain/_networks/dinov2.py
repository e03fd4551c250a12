"""DINOv2 (Oquab et al. 2023): a pretrained vision transformer, which is never trained here."""

import hashlib
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from livetrain._control import BadInput, Remedy, Setting, report_progress
from livetrain._networks.hub import DownloadFailed, download

REPOSITORY = "facebook/dinov2-small"
# A model accepts only the weights that it was trained with, and a branch may move.
COMMIT = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
_FILES = "config.json", "model.safetensors"
_MEAN, _SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of the colours it was trained on
_NAME_A_FOLDER = Remedy(
    f"To get them by hand, put {' and '.join(_FILES)} from "
    f"https://huggingface.co/{REPOSITORY}/tree/{COMMIT} in a folder, and {{}}.",
    Setting.WEIGHTS_FOLDER,
)
_loading = threading.Lock()


class Dinov2:
    """Any thread may use it.

    Attributes
    ----------
    width : int
        The number of features for each token.
    digest : str
        Tells these weights from others.
    """

    def __init__(self, transformer: Any) -> None:
        self._transformer = transformer.eval().requires_grad_(False)
        self.width: int = transformer.config.hidden_size
        # Not by their names, which the library may change.
        starts = sorted(t.flatten()[:16].numpy().tobytes() for t in transformer.parameters())
        self.digest = hashlib.sha256(b"".join(starts)).hexdigest()[:16]

    @torch.no_grad()
    def features(self, image: NDArray[np.float32], tokens: tuple[int, ...]) -> Tensor:
        """Map a normalised plane with any channels to (width, *tokens), on the CPU."""
        transformer = self._transformer
        size = [n * transformer.config.patch_size for n in tokens]
        colours = torch.from_numpy(_as_colours(image))[None].add(1).div(2).clamp(0, 1)
        x = functional.interpolate(colours, size, mode="bilinear", antialias=True)
        x = (x - x.new_tensor(_MEAN)[:, None, None]) / x.new_tensor(_SPREAD)[:, None, None]
        found = transformer(x.to(transformer.device)).last_hidden_state
        return found[0, 1:].T.unflatten(1, tokens).contiguous().cpu()


def _as_colours(image: NDArray[np.float32]) -> NDArray[np.float32]:
    """Mix any channels to three. The U-Net beside it still sees each by itself."""
    if len(image) < 3:
        return np.stack([image[0], image[-1], image.mean(axis=0)])
    return np.stack([group.mean(axis=0) for group in np.array_split(image, 3)])


def load_dinov2(folder: str, device: torch.device | str = "cpu") -> Dinov2:
    """Read the weights in a folder, or with no folder those from the hub. Once; blocks."""
    with _loading:
        return _load(folder, str(torch.device(device)))


@lru_cache(maxsize=2)
def _load(folder: str, device: str) -> Dinov2:
    source = Path(folder).expanduser() if folder else _downloaded()
    report_progress("Loading DINOv2", 0)
    try:
        transformer = _read(source)
    except Exception as error:  # each library has errors of its own
        raise BadInput(
            f"{source} does not hold the weights of DINOv2 ({error!s:.300}).", _NAME_A_FOLDER
        ) from error
    backbone = Dinov2(transformer)
    transformer.to(device)
    return backbone


def _downloaded() -> Path:
    try:
        return download(REPOSITORY, COMMIT, _FILES, "DINOv2")
    except DownloadFailed as error:
        raise BadInput(
            f"The weights of DINOv2 could not be downloaded ({error}). Check the connection to the "
            "internet, and try again.",
            _NAME_A_FOLDER,
        ) from error


def _read(folder: Path) -> Any:
    settings = json.loads((folder / _FILES[0]).read_bytes())
    if settings["model_type"] != "dinov2":
        raise ValueError(f"they are of {settings['model_type']}")
    from transformers import Dinov2Config, Dinov2Model

    # Only numbers: other settings can make the library fetch and run code.
    config = Dinov2Config(**{k: v for k, v in settings.items() if isinstance(v, int | float)})
    options = {"use_safetensors": True, "local_files_only": True, "dtype": torch.float32}
    with _no_progress_bar():
        transformer, report = Dinov2Model.from_pretrained(
            folder, config=config, output_loading_info=True, **options
        )
    if lacking := sorted(report["missing_keys"]):
        raise ValueError(f"{lacking[0]} is missing")
    return transformer


@contextmanager
def _no_progress_bar() -> Iterator[None]:
    from transformers.utils import logging

    was_on = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if was_on:
            logging.enable_progress_bar()
