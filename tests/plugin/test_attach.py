import runpy

import numpy as np
import pytest
import torch
from helpers import ROOT, Gate, can_press, make_task, press, run, text_of
from plots import click_step
from skimage import data
from torch import nn

import livetrain as lt
from livetrain import segmentation
from livetrain.plugin import attach
from livetrain.plugin._own_model import tiling
from livetrain.plugin._own_model.outputs import as_labels, maps_in


def test_the_example_denoises_inside_a_rectangle_that_moves(viewer, eventually):
    with runpy.run_path(ROOT / "examples/own_loop_in_napari.py")["open_in"](viewer, 3) as worker:
        panel = viewer.window.dock_widgets["Training"]
        eventually(lambda: "shows epoch 3" in text_of(panel))
        preview = viewer.layers["noisy preview"]
        viewer.layers["Shapes"].data = [np.array([[400, 10], [600, 110]])]
        eventually(lambda: list(preview.translate) == [400, 10])
    assert np.std(preview.data - data.camera()[400:, 10:110] / 255) < 0.1
    assert viewer.layers.selection.active.name == "Shapes"
    assert [f for f in worker.findings if f.severity != "info"] == []


def test_labels_come_every_n_epochs_on_the_visible_slice(qtbot, viewer, eventually):
    def predict(replica, x):
        seen.append(worker.snapshot().epoch)
        return x[0, 0].long()

    seen, stack = [], np.arange(3 * 20 * 30).reshape(3, 20, 30)
    image = viewer.add_image(stack, name="s", scale=(5, 2, 2), translate=(0, 100, 0))
    region = viewer.add_shapes([[104, 10], [120, 30]])
    viewer.dims.set_current_step(0, 2)
    with lt.TrainingWorker(make_task(predict=predict)) as worker:
        worker.start()
        panel = attach(viewer, worker, image=image, region=region, every=10**9)
        eventually(lambda: "s preview" in viewer.layers and worker.status.epoch > seen[0] + 50)
        assert len(seen) == 1
        press(qtbot, panel, "Pause")
        eventually(lambda: len(seen) == 2)
        panel.parent().destroyOnClose()
        assert worker.status.state == "paused"
    np.testing.assert_array_equal(viewer.layers["s preview"].data[0], stack[2, 2:10, 5:15])
    assert list(viewer.layers["s preview"].translate) == [10, 104, 10]


def test_the_preview_follows_a_snapshot_from_inside_an_epoch(viewer, eventually):
    def predict(replica, x):
        return torch.full((8, 8), int(replica[1].num_batches_tracked))

    image, first, second = viewer.add_image(np.zeros((8, 8)), name="a"), Gate(4), Gate(5)
    task = make_task(before_step=lambda: first() or second(), predict=predict)
    with lt.TrainingWorker(task) as worker:
        panel = attach(viewer, worker, image=image)
        worker.start()
        first.wait()
        eventually(lambda: "The preview shows epoch 1." in text_of(panel))
        worker.submit(worker.snapshot)
        first.open()
        eventually(lambda: "The preview shows step 4, during epoch 2." in text_of(panel))
        assert (worker.status.state, viewer.layers["a preview"].data[0, 0]) == ("running", 4)
        second.open()


def test_the_dock_starts_an_own_loop_and_previews_the_epoch_that_is_clicked(
    qtbot, viewer, eventually
):
    def train(run):
        for _ in range(3):
            run.end_step(loss=task.step(task.data[0]))
            run.end_epoch()

    def predict(replica, x):
        return torch.full((8, 8), int(replica[1].num_batches_tracked))

    task, image = make_task(), viewer.add_image(np.zeros((8, 8)), name="a")
    with lt.TrainingWorker.from_loop(train, task.model, task.optimizers, predict=predict) as worker:
        panel = attach(viewer, worker, image=image)
        press(qtbot, panel, "Start")
        eventually(lambda: "Finished" in text_of(panel) and "shows epoch 3." in text_of(panel))
        click_step(qtbot, panel, 1)
        eventually(lambda: "shows epoch 1." in text_of(panel))
        assert (viewer.layers["a preview"].data[0, 0], can_press(panel, "Rewind")) == (1, True)
        press(qtbot, panel, "Close")
        eventually(lambda: viewer.layers["a preview"].data[0, 0] == 3)


def test_a_preview_is_shown_although_the_data_has_changed_meanwhile(viewer, eventually):
    def prepare(crop):
        image.data = image.data + 1
        return torch.as_tensor(crop)

    image = viewer.add_image(np.ones((8, 8)), name="camera")
    with lt.TrainingWorker(make_task(predict=lambda replica, x: x)) as worker:
        panel = attach(viewer, worker, image=image, prepare=prepare)
        eventually(lambda: "camera preview" in viewer.layers)
        panel.parent().destroyOnClose()
    assert 1 <= viewer.layers["camera preview"].data[0, 0] < image.data[0, 0]


def test_the_preview_shrinks_with_its_region_and_recovers_when_that_comes_back(viewer, eventually):
    image = viewer.add_image(np.ones((80, 80)), name="a")
    region = viewer.add_shapes([np.array([[0, 0], [60, 60]])])
    with lt.TrainingWorker(make_task(predict=lambda replica, x: x), 1) as worker:
        worker.start()
        worker.wait()
        panel = attach(viewer, worker, image=image, region=region)
        eventually(lambda: "a preview" in viewer.layers)
        region.data = [small := np.array([[10, 10], [30, 30]])]
        eventually(lambda: viewer.layers["a preview"].data.shape == (20, 20))
        region.data = [small + 200]
        eventually(lambda: "outside the image" in text_of(panel))
        region.data = [small]
        eventually(lambda: "shows epoch 1." in text_of(panel))
        assert "failed" not in text_of(panel)


def test_a_failing_preview_is_shown_and_training_goes_on(viewer, eventually):
    image = viewer.add_image(np.zeros((8, 8)))
    with lt.TrainingWorker(make_task(nn.Linear(4, 2)), 2) as worker:
        panel = attach(viewer, worker, image=image, prepare=lambda crop: torch.ones(1, 4))
        worker.start()
        eventually(lambda: "shape (1, 2) for a crop of (8, 8)" in text_of(panel))
        assert worker.wait().outcome == "completed"
    with pytest.raises(lt.BadInput, match="Image layer"):
        attach(viewer, worker, image=image.data)


@pytest.mark.parametrize(
    ("output", "are_logits", "expected"),
    [
        ([[[[0.1, 0.9]], [[0.5, 0.2]]]], False, [1, 0]),
        ([[0.4, 0.6]], False, [0, 1]),
        ([[-2.5, 0.3]], True, [0, 1]),
        ([[7.0, 0.0]], True, [7, 0]),
    ],
)
def test_scores_probabilities_logits_and_ids_all_become_labels(output, are_logits, expected):
    maps = maps_in(torch.tensor(output), (1, 2))[""]
    assert as_labels(maps, are_logits=are_logits).tolist() == [expected]


def test_logits_stay_logits_and_an_edit_in_place_is_previewed(viewer, eventually):
    image = viewer.add_image(np.array([[-2.5, 0.3]] * 2), name="a")
    with lt.TrainingWorker(make_task(predict=lambda replica, x: x)) as worker:
        attach(viewer, worker, image=image)
        eventually(lambda: "a preview" in viewer.layers)
        assert viewer.layers["a preview"].data.tolist() == [[0, 1]] * 2
        image.data[:, 0] = 0.2
        image.refresh()
        eventually(lambda: viewer.layers["a preview"].data.tolist() == [[1, 1]] * 2)


class Net(nn.Module):
    """It takes only sides that are multiples of 4, or just ``side``."""

    def __init__(self, channels, ndim=2, side=None, outputs=lambda maps: maps):
        super().__init__()
        conv, up = (getattr(nn, f"Conv{x}{ndim}d") for x in ("", "Transpose"))
        self.first, self.down, self.up = (
            conv(channels, 3, 3, padding=1),
            conv(3, 3, 4, 4),
            up(3, 3, 4, 4),
        )
        self.side, self.outputs = side, outputs

    def forward(self, x):
        assert self.side is None or set(x.shape[2:]) == {self.side}
        x = self.first(x)
        return self.outputs(x + (self.side is None) * self.up(self.down(x)))


def expected_labels(model, channels):
    x = torch.tensor(channels, dtype=torch.float32)[None]
    rest = [n for side in x.shape[:1:-1] for n in (0, -side % 8)]
    maps = model(nn.functional.pad(x, rest, "replicate"))[0]
    return maps.argmax(0)[tuple(map(slice, x.shape[2:]))].numpy()


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def shown(viewer, eventually, panel, name="a preview"):
    eventually(lambda: name in viewer.layers or "failed" in text_of(panel))
    assert "failed" not in text_of(panel), text_of(panel)
    panel.parent().destroyOnClose()
    return viewer.layers[name].data


@pytest.mark.parametrize(
    ("shape", "ndim", "as_list"),
    [
        ((2, 21, 30), 2, False),
        ((2, 21, 30), 2, True),
        ((1, 9, 21, 30), 3, True),
        ((2, 9, 21, 30), 3, False),
    ],
)
def test_channels_volumes_and_odd_sizes_need_no_arguments(viewer, eventually, shape, ndim, as_list):
    model, pixels = Net(shape[0], ndim), noise(*shape)
    image = (
        [viewer.add_image(x, name="a") for x in pixels]
        if as_list
        else viewer.add_image(pixels, name="a")
    )
    with lt.TrainingWorker(make_task(model)) as worker:
        found = shown(viewer, eventually, attach(viewer, worker, image=image))
    np.testing.assert_array_equal(found, expected_labels(model, pixels))


def test_the_channels_of_a_film_may_come_after_its_frames(viewer, eventually):
    model, image = Net(3), viewer.add_image(pixels := noise(4, 3, 21, 30), name="a")
    viewer.dims.set_current_step(0, 2)
    with lt.TrainingWorker(make_task(model)) as worker:
        found = shown(viewer, eventually, attach(viewer, worker, image=image))
    np.testing.assert_array_equal(found[0, 0], expected_labels(model, pixels[2]))


@pytest.mark.parametrize("side", [None, 64])
def test_tiles_give_what_the_whole_image_would(side, monkeypatch):
    monkeypatch.setitem(tiling._TILE, 2, (48, 48))
    model, pixels = Net(1, side=side), noise(1, 150, 201)
    x, core = torch.tensor(pixels, dtype=torch.float32)[None], np.s_[3:150, 0:201]
    found = as_labels(tiling.Tiler().run(model, x, core, may_cut=True)[""], are_logits=True)
    whole = model.first(x)[0].argmax(0).numpy() if side else expected_labels(model, pixels)
    np.testing.assert_array_equal(found[:-1, :-1], whole[3:-1, :-1])


def test_each_output_of_the_images_size_gets_a_layer(viewer, eventually):
    def outputs(maps):
        return {"classes": maps, "score": maps.mean(), "edges": [maps[:, :1], maps[..., ::2, ::2]]}

    model, pixels = Net(3, outputs=outputs), noise(20, 28)
    with lt.TrainingWorker(make_task(model)) as worker:
        panel = attach(viewer, worker, image=viewer.add_image(pixels, name="a"))
        edges = shown(viewer, eventually, panel, "a preview edges 1")
    assert {each.name for each in viewer.layers} == {"a", "a preview", "a preview edges 1"}
    maps = model(torch.tensor(pixels, dtype=torch.float32).expand(1, 3, -1, -1))["classes"]
    np.testing.assert_array_equal(edges, maps[0, 0] > 0)


def test_a_connected_run_is_previewed_in_a_network_that_is_given(viewer, eventually, tmp_path):
    data = [(torch.randn(2, 1, 8, 8), torch.randn(2, 3, 8, 8))]
    model = run(make_task(Net(1), data=data), run_dir=tmp_path).task.model
    image = viewer.add_image(pixels := noise(21, 30), name="a")
    panel = attach(viewer, lt.connect(tmp_path), image=image)
    eventually(lambda: "model=Net()" in text_of(panel))
    panel.parent().destroyOnClose()
    panel = attach(viewer, lt.connect(tmp_path), image=image, model=Net(1))
    np.testing.assert_array_equal(
        shown(viewer, eventually, panel), expected_labels(model, pixels[None])
    )


def test_a_connected_run_of_a_recipe_needs_none(viewer, eventually):
    folder, pixels = ROOT / "tests/runs/format-1/classes-from-masks", noise(21, 30)
    panel = attach(viewer, lt.connect(folder), image=viewer.add_image(pixels, name="a"))
    np.testing.assert_array_equal(
        shown(viewer, eventually, panel),
        segmentation.predict(segmentation.load_model(folder), pixels),
    )


@pytest.mark.parametrize(("side", "rim"), [(100, 8), (60, 16), (64, 16), (28, 8)])
def test_a_network_that_loses_a_rim_is_not_taken_for_one_that_halves(side, rim):
    x, core = torch.ones(1, 1, side, side), np.s_[0:side, 0:side]
    with pytest.raises(lt.BadInput, match="Return the crop's shape"):
        tiling.Tiler().run(lambda x: x[..., rim:-rim, rim:-rim], x, core, may_cut=True)
    halved = tiling.Tiler().run(nn.AvgPool2d(2), x, core, may_cut=True)
    np.testing.assert_array_equal(halved[""], x[0])


def test_each_trial_gets_the_pixels_as_they_were():
    def network(x):
        x /= 4
        return x + nn.functional.avg_pool2d(x, 4).repeat_interleave(4, 2).repeat_interleave(4, 3)

    maps = tiling.Tiler().run(network, torch.ones(1, 1, 50, 70), np.s_[0:50, 0:70], may_cut=False)
    np.testing.assert_array_equal(maps[""], 0.5)


@pytest.mark.parametrize("z", [0, 31, 32, 47, 64])
def test_the_plane_in_view_has_slices_around_it_and_lies_on_a_sheared_layer(viewer, eventually, z):
    def predict(replica, x):
        return nn.functional.avg_pool3d(x, (17, 1, 1), 1, (8, 0, 0))

    image = viewer.add_image(np.ones((65, 4, 4)), name="a", scale=(2, 1, 1), shear=(0.5, 0, 0))
    viewer.dims.set_point(0, image.data_to_world((z, 0, 0))[0])
    with lt.TrainingWorker(make_task(nn.Conv3d(1, 1, 1), predict=predict)) as worker:
        attach(viewer, worker, image=image, output="image")
        eventually(lambda: "a preview" in viewer.layers)
    preview = viewer.layers["a preview"]
    at = preview.world_to_data(image.data_to_world((z, 1, 2)))
    np.testing.assert_allclose(at[1:], (1, 2), atol=1e-6)
    assert preview.data[round(at[0]), 1, 2] == pytest.approx(1 if 0 < z < 64 else 9 / 17)


def test_prepare_gets_slices_for_a_3d_model(viewer, eventually):
    image, model = viewer.add_image(torch.rand(6, 8, 9).numpy(), name="a"), nn.Conv3d(1, 1, 3, 1, 1)
    with lt.TrainingWorker(make_task(model)) as worker:
        prepare = lambda crop: torch.tensor(crop)[None, None]  # noqa: E731
        attach(viewer, worker, image=image, prepare=prepare, output="image")
        eventually(lambda: "a preview" in viewer.layers)
    expected = model(prepare(image.data))[0, 0].detach()
    np.testing.assert_allclose(viewer.layers["a preview"].data, expected, atol=1e-6)
