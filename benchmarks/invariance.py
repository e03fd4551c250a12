"""How much a model's score changes with what should not matter. `accuracy.py` runs this."""

import numpy as np
from scipy import ndimage

from livetrain._io.stack import Stack
from livetrain.recipes import PredictSettings

CROP, RIM = 192, 48  # a network sees no further than the rim


def labels_of(model, pixels, microns=1.0, frames=False):
    """Predict an image with any colours last. The models are trained on pixels of 1 µm."""
    space = "ZYX"[-model.model.config.ndim :]
    axes = "T" * frames + space + "C" * (pixels.ndim > len(space) + frames)
    image = Stack("image", pixels, axes, {"Y": microns, "X": microns}, "µm")
    last = (slice(len(pixels) - 1, len(pixels)), *(slice(0, n) for n in image.extent[1:]))
    found = model.predict(image, PredictSettings(region=last if frames else None))
    return found[0] if frames else found


def with_values(change):
    return lambda model, image: labels_of(model, change(image.astype(np.float32)))


def bleached(model, image):
    """The last frame of a film that fades to 40%."""
    return labels_of(model, np.stack([np.round(image * x) for x in (1, 0.7, 0.4)]), frames=True)


def beside(fill, share):
    """Add a strip beside the image, and score the image's own part."""

    def predict(model, image):
        axis = model.model.config.ndim - 1
        width = image.shape[axis]
        strip = np.take(image, range(round(share * width)), axis).astype(np.float32)
        return labels_of(model, np.concatenate([image, fill(strip, image, axis)], axis))[
            ..., :width
        ]

    return predict


def speck(strip, image, axis):
    """Mirror the image's edge, and put 0.5% of the pixels at 30 times its brightness far out."""
    width = strip.shape[axis]
    strip = np.flip(image, axis).take(range(width), axis).astype(np.float32)
    rows = round(0.005 * image.shape[axis - 1] * image.shape[axis] / 8)
    strip[(slice(None),) * (axis - 1) + (slice(rows), slice(-8, None))] = 30.0 * image.max()
    return strip


def with_finer_pixels(model, image):
    ndim = model.model.config.ndim
    finer = image.repeat(2, ndim - 2).repeat(2, ndim - 1)
    return labels_of(model, finer, 0.5)[..., ::2, ::2]


CHANGES = {
    "half the exposure": with_values(lambda x: np.round(x / 2)),
    "twice the exposure": with_values(lambda x: 2 * x),
    "an offset of 100": with_values(lambda x: x + 100),
    "12 bits and that offset": with_values(lambda x: 16 * x + 100),
    "from 0 to 1": with_values(lambda x: x / 255),
    "bleached": bleached,
    "a margin of zeros": beside(lambda strip, image, axis: 0 * strip, 0.06),
    "a speck": beside(speck, 0.2),
    "pixels half as wide": with_finer_pixels,
}


def changed_by_cropping(model, pairs):
    """Return the share of pixels whose class differs between a crop by itself and in place."""
    is_objects, shares = model.config.recipe.output == "objects", []
    for image, _ in pairs:
        in_place = labels_of(model, image)
        lead, rim = (slice(None),) * (in_place.ndim - 2), min(RIM, min(in_place.shape) // 4)
        side = min(CROP, *(n // 8 * 6 for n in in_place.shape[-2:]))
        for y, x in np.ndindex(*(n // side for n in in_place.shape[-2:])):
            box = (*lead, slice(y * side, (y + 1) * side), slice(x * side, (x + 1) * side))
            both = labels_of(model, image[box]), in_place[box]
            alone, whole = ((each > 0 if is_objects else each) for each in both)
            shares.append((alone != whole)[..., rim:-rim, rim:-rim].mean())
    return np.mean(shares)


def in_empty_fields(model, pairs, side=96):
    """Return how many crops with nothing in them get an object, and how many there are."""
    found = []
    for image, masks in pairs:
        is_free = ~ndimage.maximum_filter(masks > 0, side + 8, mode="constant", cval=True)
        for y, x in np.argwhere(is_free)[is_free.sum() // 2 :][:1] if masks.ndim == 2 else ():
            crop = image[y - side // 2 : y + side // 2, x - side // 2 : x + side // 2]
            found.append(labels_of(model, crop).any())
    return sum(found), len(found)


def report(measure, model, pairs):
    def score(predict):
        return measure([predict(model, image) for image, _ in pairs], [x for _, x in pairs])

    usual = score(labels_of)
    for name, predict in CHANGES.items():
        print(f"  {name}: {score(predict) - usual:+.3f}", flush=True)
    print(f"  pixels that differ in a crop by itself: {changed_by_cropping(model, pairs):.2%}")
    if model.config.recipe.output == "objects":
        print("  empty crops with an object: {} of {}".format(*in_empty_fields(model, pairs)))
