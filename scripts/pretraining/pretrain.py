"""Make the weights that the small U-Net starts from when it learns objects.

    .venv/bin/python scripts/pretraining/pretrain.py {2,3} FILE

It sees only the made-up images of `scenes`, and takes about ten minutes on one core.
"""

import argparse
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from scenes import scene

from livetrain._networks import Muon
from livetrain.recipes import find_recipe
from livetrain.segmentation import Example
from livetrain.segmentation._networks.config import OBJECT_REVISION, REVISION, ModelConfig
from livetrain.segmentation._networks.inputs import ExampleInput
from livetrain.segmentation._recipes import shapes
from livetrain.segmentation._training.augmenting import cut, random_transform
from livetrain.segmentation._training.objective import PreparedExample

RECIPE = find_recipe("instance", sparse=False)
SCENES, STEPS = {2: 1800, 3: 450}, {2: 18_000, 3: 8000}
PATCHES, PATCH = {2: 6, 3: 3}, {2: [64, 64], 3: [24, 32, 32]}
RATE, ANYWHERE = 5e-3, 0.2  # the share of patches that need not hold an object


def prepared(config, seed):
    image, labels = scene(config.ndim, seed)
    sizes = np.bincount(labels.ravel())[1:]
    config = replace(config, typical=float(np.median(sizes[sizes > 0])))
    seen = ExampleInput(config, Example.of(image, labels, str(seed)))
    return PreparedExample(image[None], *shapes.targets(seen, config))


def patch_of(example, rng):
    """Return an input and its targets. The input is compressed as a model's may be."""
    ndim, anchors = example.image.ndim - 1, example.anchors[shapes.ON_OBJECTS]
    pixel = rng.integers(example.image.size) if rng.random() < ANYWHERE else rng.choice(anchors)
    place = rng.integers(PATCH[ndim]).tolist()
    patch = cut(example, pixel, place, PATCH[ndim], random_transform(rng, ndim))
    knee, gain = rng.uniform(1, 4), math.exp(rng.uniform(-0.4, 0.6))
    image = np.arcsinh(patch.image * knee * gain) * (2 / math.asinh(knee)) - 1
    return image, RECIPE.patch_targets(patch, None, [])


def main(ndim, out):
    torch.set_num_threads(1)
    revisions = {"revision": REVISION, "object_revision": OBJECT_REVISION}
    config = ModelConfig(channels=1, ndim=ndim, kind="instance", **revisions)
    examples = [prepared(config, seed) for seed in range(SCENES[ndim])]
    model, rng, losses = RECIPE.build(config, []).train(), np.random.default_rng(0), []
    optimizer = Muon(model.trained_weights, RATE)
    for step in range(STEPS[ndim]):
        optimizer.param_groups[0]["lr"] = RATE * min(1, 2 * (1 - step / STEPS[ndim]))
        patches = [patch_of(examples[n], rng) for n in rng.choice(len(examples), PATCHES[ndim])]
        images, targets = (torch.from_numpy(np.stack(x)) for x in zip(*patches, strict=True))
        loss = RECIPE.loss(model(images), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        if not (step + 1) % 2000:
            print(f"step {step + 1}: loss {np.mean(losses[-2000:]):.3f}", flush=True)
    weights = model.learner.state_dict().items()
    save_file({key: x.half().contiguous() for key, x in weights if x.is_floating_point()}, out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ndim", type=int, choices=[2, 3])
    parser.add_argument("out", type=Path)
    main(**vars(parser.parse_args()))
