import runpy
from contextlib import closing
from importlib.util import find_spec
from itertools import pairwise

import napari
import numpy as np
import pytest
from helpers import ROOT, codes, text_of

pytestmark = [
    pytest.mark.skipif(not find_spec("cellpose"), reason="run `scripts/dev.py test-cellpose`"),
    pytest.mark.filterwarnings("ignore:::cellpose"),
]


def test_the_preview_is_the_snapshots_output_and_improves_with_no_loss_jump(
    qapp, eventually, tmp_path
):
    from cellpose.metrics import average_precision

    example = runpy.run_path(ROOT / "examples/cellpose_in_napari.py")
    image, truth = example["cells"](2, rings=True)
    checkpoint, losses = example["pretrain"](tmp_path / "solid"), []

    def shown_at(epoch):
        eventually(
            lambda: f"shows epoch {epoch}." in text_of(viewer.window.dock_widgets["Training"])
        )
        return np.array(viewer.layers["cells preview"].data)

    with closing(napari.Viewer()) as viewer, example["open_in"](viewer, checkpoint, 6) as worker:
        worker.events.epoch_finished.connect(lambda result: losses.append(result.metrics["loss"]))
        before = shown_at(0)
        worker.start()
        after = shown_at(6)
        worker.wait()

    reference = example["load"]()
    reference.net.load_state_dict(worker.snapshot().state_dict())
    np.testing.assert_array_equal(after, reference.eval(image, channels=[0, 0], diameter=30)[0])
    first, last = (average_precision(truth, masks)[0][0] for masks in (before, after))
    assert last > first + 0.4
    assert all(later < 1.1 * earlier for earlier, later in pairwise(losses))
    assert codes(worker) == []
