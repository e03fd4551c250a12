"""The sample: a real image that ships with scikit-image, and strokes to start from."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

# Model-labelled polylines, as (x, y): 1 is background, 2 gland and 3 a nucleus between glands.
_STROKES = {
    1: [
        [(10, 310), (25, 345), (18, 385)],
        [(305, 80), (328, 112), (352, 155)],
        [(150, 290), (180, 305), (205, 282)],
        [(172, 350), (176, 375), (160, 455)],
        [(205, 350), (212, 395), (232, 410)],
        [(445, 410), (452, 450), (440, 490)],
        [(478, 100), (480, 180), (470, 212)],
        [(255, 300), (268, 292), (285, 262)],
        [(335, 310), (365, 318), (392, 312)],
    ],
    2: [
        [(30, 80), (75, 130), (130, 150), (200, 232)],
        [(215, 15), (245, 65), (235, 130)],
        [(340, 30), (400, 70), (428, 115), (410, 200), (368, 258)],
        [(25, 205), (65, 268), (105, 310), (118, 380), (130, 430)],
        [(275, 350), (320, 345), (352, 365), (335, 430), (305, 475)],
    ],
    3: [
        [(108, 262), (120, 277)],
        [(188, 352), (191, 368)],
        [(211, 422), (218, 430)],
        [(282, 185), (289, 200)],
        [(292, 272), (297, 281)],
        [(418, 355), (418, 374)],
        [(436, 308), (428, 322)],
        [(484, 36), (485, 44)],
        [(487, 228), (480, 250)],
        [(226, 308), (229, 297)],
    ],
}


def load_sample() -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Return a 512 x 512 RGB image of colon glands, and strokes of three classes.

    The image is scikit-image's ``immunohistochemistry``, from the Center for Microscopy And
    Molecular Imaging; it has no known copyright restrictions.
    """
    from skimage import data, draw, segmentation  # slow, and only the sample needs it

    image = data.immunohistochemistry()
    strokes = np.zeros(image.shape[:2], np.uint8)
    for label, polylines in _STROKES.items():
        for polyline in polylines:
            for (x0, y0), (x1, y1) in pairwise(polyline):
                strokes[draw.line(y0, x0, y1, x1)] = label
    return image, segmentation.expand_labels(strokes, 2)
