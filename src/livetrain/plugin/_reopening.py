"""What a run folder records of its layers, and bringing them back."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image, Labels

from livetrain._imaging import Example
from livetrain.plugin._planes import Index, Planes
from livetrain.plugin._preview import geometry_of


def describe(image: Image, labels: Labels) -> dict[str, Any]:
    """Return what it takes, besides the pixels, to make these layers again."""
    return {
        "image": image.name,
        "labels": labels.name,
        "shape": [int(length) for length in Planes.of(image).shape],
        "rgb": bool(image.rgb),
        "scale": np.asarray(image.scale).tolist(),
        "translate": np.asarray(image.translate).tolist(),
    }


@dataclass(frozen=True)
class Reopened:
    """The saved planes of a run. A run from the command line has no ``description``."""

    planes: Mapping[Index, Example]
    description: Mapping[str, Any] | None

    def add_to(self, viewer: Any) -> tuple[Image, Labels | None]:
        """Add the layers. An image that is already open is used as it is."""
        index, first = next(iter(self.planes.items()))
        if self.description is None:
            rgb = len(first.image) == 3
            pixels = np.moveaxis(first.image, 0, -1) if rgb else first.image.squeeze(0)
            return viewer.add_image(pixels, name=Path(first.name).stem, rgb=rgb), None

        shape = tuple(self.description["shape"])
        candidates = (layer for layer in viewer.layers if isinstance(layer, Image))
        image = next((c for c in candidates if _shows(Planes.of(c), shape, index, first)), None)
        if image is None:
            image = self._add_image(viewer, self.description, first)
        data = np.zeros(shape, first.labels.dtype)
        for index, example in self.planes.items():
            data[index] = example.labels
        name = self.description["labels"]
        return image, viewer.add_labels(data, name=name, opacity=1.0, **geometry_of(image))

    def _add_image(self, viewer: Any, description: Mapping[str, Any], first: Example) -> Image:
        """Rebuild the image; of a stack, the folder has the slices with strokes only."""
        rgb = description["rgb"]
        data = np.zeros((*description["shape"], 3 if rgb else 1), first.image.dtype)
        for index, example in self.planes.items():
            data[index] = np.moveaxis(example.image, 0, -1)
        geometry = {name: description[name] for name in ("scale", "translate")}
        pixels = data if rgb else data[..., 0]
        return viewer.add_image(pixels, name=description["image"], rgb=rgb, **geometry)


def _shows(planes: Planes, shape: tuple[int, ...], index: Index, example: Example) -> bool:
    if planes.shape != shape:
        return False
    return np.array_equal(planes.read(index).squeeze(), example.image.squeeze())
