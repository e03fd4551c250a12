"""The preview of a denoiser, in a real window."""

import numpy as np
import pytest
from helpers import error_of, noisy_and_clean, press
from napari.layers import Image

NOISY, CLEAN = (np.stack(x) / 4 for x in zip(*map(noisy_and_clean, range(3)), strict=True))


@pytest.mark.parametrize("channels", ["rgb", "layers", "axis"])
@pytest.mark.learns
def test_each_layer_gets_a_twin_that_looks_like_it(viewer, open_dock, qtbot, eventually, channels):
    if channels == "rgb":
        viewer.add_image(np.uint8(np.moveaxis(NOISY, 0, -1).clip(0, 255)), rgb=True)
    else:
        viewer.add_image(NOISY, channel_axis=0 if channels == "layers" else None)
    sources, widget = list(viewer.layers), open_dock()
    kind = widget._form.classes.kind
    kind.setCurrentIndex(kind.findData("denoise"))
    widget._workbench.settings.channels = None if channels == "rgb" else channels
    press(qtbot, widget, "Train")
    eventually(
        lambda: len(viewer.layers) == 2 * len(sources) or widget._workbench.messages.problems
    )
    twins = viewer.layers[len(sources) :]
    assert [(type(x), x.name) for x in twins] == [(Image, f"{x.name} preview") for x in sources]
    found = np.moveaxis(twins[0].data, -1, 0)[:3] if channels == "rgb" else [x.data for x in twins]
    assert error_of(np.reshape(found, CLEAN.shape), CLEAN) < 0.5 * error_of(NOISY, CLEAN)
    sources[-1].contrast_limits = 0, 255
    eventually(lambda: twins[-1].contrast_limits == [0, 255])
    assert twins[-1].colormap.name == sources[-1].colormap.name
