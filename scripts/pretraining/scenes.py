"""Made-up microscope images of objects, with their masks, in 2D and in 3D.

Objects are brighter than what lies around them, because the network is shown real ones that way.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from skimage.segmentation import expand_labels, find_boundaries

SHAPES = {2: (128, 128), 3: (32, 48, 48)}
RADII = {2: (2.2, 20, 64), 3: (3, 12, 24)}
LARGE = 0.2  # the share of scenes with the upper range, or a large object would fall into pieces
ATTEMPTS = 500


class Pose(NamedTuple):
    centre: np.ndarray
    axis: np.ndarray
    radius: float
    length: float


def scene(ndim, seed):
    """Return an image and its objects."""
    rng = np.random.default_rng([ndim, seed])
    is_large = int(rng.random() < LARGE)
    radius = between(rng, *RADII[ndim][is_large : is_large + 2])
    shape = tuple(max(side, int(3 * radius)) for side in SHAPES[ndim])
    labels, is_tissue, radius = arranged(rng, shape, radius, is_large)
    return photographed(rng, specimen(rng, labels, is_tissue, radius), radius), labels


def between(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high)))


def direction(rng, ndim):
    vector = rng.normal(size=ndim)
    return vector / np.linalg.norm(vector)


def texture(rng, shape, grain):
    """Return noise with a standard deviation of 1."""
    step = max(1, int(grain / 1.5))
    coarse = rng.normal(size=np.array(shape) // step + 2).astype(np.float32)
    smooth = ndimage.gaussian_filter(coarse, grain / step, mode="wrap")
    if step > 1:
        smooth = ndimage.zoom(smooth, step, order=1)
    return (smooth[tuple(map(slice, shape))] - smooth.mean()) / smooth.std()


def arranged(rng, shape, radius, is_large):
    """Lay out objects of one kind: alone, in clumps or as a tissue. Long ones get thinner."""
    is_long, is_tissue = rng.random(2) < ((0.45, 0.3) if len(shape) == 2 else (0.15, 0.2))
    is_long &= not is_large
    radius = min(radius, between(rng, 3, 10)) if is_long else radius
    length = between(rng, 2, 12 if is_tissue else 30) if is_long else rng.uniform(0, 2)
    taper = rng.uniform(0, 0.8 if length > 8 else 0.6) * (rng.random() < 0.6)
    bend, spread = between(rng, 0.02, 0.4), rng.uniform(0.05, 0.3) * (0.4 if is_long else 1)
    overlap, clumping = rng.uniform(0.1 if is_tissue else 0.03, 0.3), rng.uniform(0.1, 1)
    cover = rng.uniform(0.4, 1) if is_tissue else between(rng, 0.06, 0.6)
    places = np.indices(shape, np.float32)
    places += rng.uniform(0, 0.2) * radius * np.stack([texture(rng, shape, radius) for _ in shape])
    labels, nearest, placed = np.zeros(shape, np.uint16), np.ones(shape, np.float32), []
    for _ in range(ATTEMPTS // (10 if is_large else 1)):
        own = radius * np.exp(spread * rng.normal())
        new = Pose(
            rng.uniform(0, shape),
            direction(rng, len(shape)),
            own,
            own * length * rng.uniform(0.5, 1.3),
        )
        if placed and (is_tissue or rng.random() < clumping):
            other = placed[-1 - int(len(placed) * rng.random() ** 2)]
            new = beside(rng, new, other, is_parallel=is_long and (is_tissue or rng.random() < 0.6))
        spine, radii = body(rng, new, bend, taper)
        corners = np.clip(
            [spine.min(axis=0) - 1.6 * own, spine.max(axis=0) + 1.6 * own + 1], 0, shape
        )
        box = tuple(map(slice, *corners.astype(int)))
        here = np.moveaxis(places[:, *box], 0, -1)
        squares = (here**2).sum(-1)[..., None] - 2 * here @ spine.T + (spine**2).sum(1)
        distance = (squares / radii**2).min(axis=-1)
        if (mask := distance < 1).any() and (labels[box][mask] > 0).mean() < overlap:
            placed.append(new)
            lies_on_top = length > 8 and not is_tissue and rng.random() < 0.5
            labels[box][mask if lies_on_top else distance < nearest[box]] = len(placed)
            nearest[box] = np.minimum(distance, nearest[box])
            if np.mean(labels > 0) > cover:
                break
    growth = radius * rng.uniform(0, 0.4 if is_long else 1.2)
    return expand_labels(labels, growth * is_tissue), is_tissue, radius


def beside(rng, new, other, is_parallel):
    """Move an object so that it about touches another, at its side or at its end."""
    away, reach = direction(rng, len(new.axis)), (new.length + other.length) / 2
    along = np.clip(1.2 * away @ other.axis, -1, 1)
    across = away - (away @ other.axis) * other.axis
    away = np.sign(along) * other.axis + 0.3 * across if abs(along) == 1 else across
    away *= (new.radius + other.radius) * rng.uniform(0.7, 1.15) / np.linalg.norm(away)
    axis = other.axis + 0.2 * new.axis if is_parallel else new.axis
    centre = other.centre + along * reach * other.axis + away
    return new._replace(centre=centre, axis=axis / np.linalg.norm(axis))


def body(rng, pose, bend, taper):
    """Return the centres and the radii of the balls that make up an object."""
    centre, axis, radius, length = pose
    count = 3 + int(2.5 * length / radius)
    turns = ndimage.gaussian_filter1d(rng.normal(size=(count, len(axis))), 3, axis=0).cumsum(axis=0)
    steps = axis + bend * (turns - turns[count // 2])
    spine = (steps / np.linalg.norm(steps, axis=1, keepdims=True)).cumsum(axis=0) * length / count
    radii = radius * (1 - taper * np.linspace(-1, 1, count) ** 2)
    return np.float32(spine - spine[count // 2] + centre), np.float32(radii)


def specimen(rng, labels, is_tissue, radius):
    """Stain the objects, each a little differently, and put them on an uneven background."""
    shape, is_object = labels.shape, labels > 0

    def some(chance, most):
        return (rng.random() < chance) * rng.uniform(0, most)

    each = np.exp(rng.uniform(0, 0.7) ** 2 * rng.normal(size=labels.max() + 1))[labels]
    is_outline = find_boundaries(labels)
    depth = ndimage.distance_transform_edt(~is_outline) + 0.5
    depth /= ndimage.maximum(depth, labels, np.arange(labels.max() + 1))[labels]
    inside = is_object * (depth * (2 - depth)) ** some(0.7, 0.8)
    inside *= np.exp(some(0.75, 0.45) * texture(rng, shape, between(rng, 0.7, max(1, radius / 2))))
    spots = texture(rng, shape, max(0.8, radius * rng.uniform(0.08, 0.25))) > rng.uniform(1, 2)
    inside *= 1 + spots * (some(0.3, 1.5) - some(0.3, 0.8))
    outline = ndimage.gaussian_filter(np.float32(is_outline), between(rng, 0.4, 1.2))
    outline *= (1 + some(0.7, 0.5) * texture(rng, shape, 3)).clip(0)
    dark = rng.uniform(0.15, 1.1) if is_tissue else some(0.3, 1)
    image = each * inside + (some(0.15, 1) * (not is_tissue) - dark) * outline
    if rng.random() < 0.3:  # the halo of phase contrast
        image -= rng.uniform(0.3, 1) * ndimage.gaussian_filter(image, radius * between(rng, 0.5, 3))
    image += some(0.4, 0.5) * ndimage.gaussian_filter(
        image, 1.5 * radius
    )  # light from out of focus
    image += some(0.6, 0.25) * texture(rng, shape, between(rng, 12, 50))
    image += some(0.4, 0.15) * texture(rng, shape, between(rng, 0.8, 5))
    return image + some(0.3, 1.5) * (texture(rng, shape, between(rng, 0.6, 1.2)) > 3.3)  # dust


def photographed(rng, image, radius):
    """Blur, add noise, and expose."""
    if rng.random() < 0.08:  # light from one side
        slope = np.gradient(ndimage.gaussian_filter(image, 1), axis=-1)
        image = rng.uniform(0, 1) * image + 3 * slope
    blur = np.full(image.ndim, between(rng, 0.4, max(0.8, min(radius / 3, 2.5))))
    blur[:-2] *= rng.uniform(1, 1.8)
    image = ndimage.gaussian_filter(image, blur)
    noise = between(rng, 0.01, 0.3 if image.ndim == 2 else 0.6)
    grain = texture(rng, image.shape, rng.uniform(0.1, 0.7))
    image += noise * grain * np.sqrt(1 + rng.uniform(0, 2) * image.clip(0))
    image *= between(rng, 0.15, 1)
    return np.float32(image - np.percentile(image, 5) + rng.uniform(0, 0.3) * rng.random())
