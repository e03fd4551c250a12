"""A recipe that needs no labels, on open layers and on a folder."""

import numpy as np
import tifffile
from helpers import error_of, noisy_and_clean
from shortcuts import command

from livetrain._project import ImageLayer, count_of, tools_for
from livetrain._project.training import feed


def test_channels_that_were_ticked_before_do_not_start_a_new_network(user):
    user.add(ImageLayer("noisy", noisy_and_clean()[0]))
    user.settings.seen_channels, user.settings.kind = [0], "denoise"
    user.train()
    assert not user.training.current.has_other_settings


def test_layers_train_preview_and_go_on_from_the_runs_own_copies(user, new_user):
    noisy, clean = noisy_and_clean()
    user.add(ImageLayer("noisy", noisy), target := ImageLayer("clean", clean))
    user.settings.kind, user.images.target = "denoise", target
    assert user.project.classes.all == ()
    assert user.status == "It learns from the clean image. Press Train."
    user.train()
    folder, (other, truth) = user.stop(), noisy_and_clean(1, (40, 50))
    user.do(user.images.pick_image, user.add(ImageLayer("other", other)))
    assert error_of(user.preview()[0], truth) < 20
    user.do(user.project.predict_image)
    assert user.layers[-1].name == "other prediction"
    assert error_of(user.layers[-1].data, truth) < 20

    np.testing.assert_array_equal(tifffile.imread(folder / "targets" / "pair0_at_0_0.tif"), clean)
    assert command("resume", folder, "--epochs", user.run.handle.status.epoch + 1) == 0
    (later := new_user()).do(later.bench.open_run, folder)
    assert (later.settings.kind, later.training.main_action) == ("denoise", "Resume")
    np.testing.assert_array_equal(later.layers[0].data, noisy)


def test_of_a_long_series_only_some_frames_are_copied(user, monkeypatch):
    monkeypatch.setattr(feed, "MAX_UNLABELLED", 4 * 20 * 30)
    user.add(ImageLayer("movie", noisy_and_clean(0, (40, 20, 30))[0]))
    user.settings.kind = "denoise"
    user.train()
    names = {file.name for file in (user.run.handle.folder / "images").iterdir()}
    assert names == {f"pair0_at_{frame}_0_0.tif" for frame in (5, 15, 25, 35)}


def test_a_folder_is_denoised_and_its_network_comes_back(user, new_user, folder):
    folder.mkdir()
    for seed in range(2):
        tifffile.imwrite(folder / f"{seed}.tif", noisy_and_clean(seed)[0])
    (folder / "damaged.tif").write_text("not an image")
    tifffile.imwrite(folder / "0_mask.tif", np.eye(96, 80, dtype=np.uint8))
    user.open(folder).do(setattr, user.settings, "kind", "denoise")
    user.train()
    user.stop()
    assert error_of(user.preview()[0], noisy_and_clean(0)[1]) < 20
    assert (tools_for(user.settings), count_of(user.bench)) == ({}, "")
    user.do(user.project.export_results, folder)
    assert ("Wrote 2 images" in user.problems, "damaged.tif" in user.problems) == (True, True)
    result = tifffile.imread(user.project.last_export / "predicted" / "1.tif")
    assert error_of(result, noisy_and_clean(1)[1]) < 20

    user.close()
    later = new_user().open(folder)
    assert (len(later.states), later.training.main_action, later.problems) == (3, "Resume", "")
