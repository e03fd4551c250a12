"""A recipe that needs no labels, on open layers and on a folder."""

import numpy as np
import tifffile
from dock_actions import pick, start, stop
from helpers import error_of, noisy_and_clean
from project_actions import close, open_folder, preview_of
from shortcuts import command

from livetrain._io.regions import whole
from livetrain._workbench import ImageLayer, View, image_copies


def test_layers_train_preview_and_go_on_from_the_runs_own_copies(bench, until, new_bench):
    noisy, clean = noisy_and_clean()
    bench.selection.add(ImageLayer("noisy", noisy), target := ImageLayer("clean", clean))
    bench.settings.kind, bench.selection.picks[0].target = "denoise", target
    assert (bench.classes.all, bench.status) == ((), "It learns from the clean image. Press Train.")
    start(bench, until, bench.train)
    stop(bench, until)
    other, truth = noisy_and_clean(1, (40, 50))
    bench.selection.add(layer := ImageLayer("other", other))
    pick(bench, layer)
    until(lambda: bench.previews[0].pair.source.layer is layer)
    until(lambda: bench.previews[0].poll(View(*[whole(other.shape)] * 3)))
    assert error_of(bench.previews[0].latest.labels[0], truth) < 20
    bench.do(bench.jobs.predict_image)
    until(lambda: bench.selection.images[-1].name == "other prediction")
    assert error_of(bench.selection.images[-1].data, truth) < 20

    folder, epoch = bench.run.handle.folder, bench.run.handle.status.epoch
    np.testing.assert_array_equal(tifffile.imread(folder / "targets" / "pair0_at_0_0.tif"), clean)
    assert command("resume", folder, "--epochs", epoch + 1) == 0
    later = new_bench()
    start(later, until, later.open_run, folder)
    assert (later.settings.kind, later.main_action, later.problems) == ("denoise", "Resume", [])
    np.testing.assert_array_equal(later.selection.images[0].data, noisy)


def test_of_a_long_series_only_some_frames_are_copied(bench, until, monkeypatch):
    monkeypatch.setattr(image_copies, "MAX_VALUES", 4 * 20 * 30)
    bench.selection.add(ImageLayer("movie", noisy_and_clean(0, (40, 20, 30))[0]))
    bench.settings.kind = "denoise"
    start(bench, until, bench.train)
    names = {file.name for file in (bench.run.handle.folder / "images").iterdir()}
    assert names == {f"pair0_at_{frame}_0_0.tif" for frame in (5, 15, 25, 35)}


def test_a_folder_is_denoised_and_its_network_comes_back(bench, until, new_bench, folder):
    folder.mkdir()
    for seed in range(2):
        tifffile.imwrite(folder / f"{seed}.tif", noisy_and_clean(seed)[0])
    (folder / "damaged.tif").write_text("not an image")
    tifffile.imwrite(folder / "0_mask.tif", np.eye(96, 80, dtype=np.uint8))
    project = open_folder(bench, until, folder)
    bench.settings.kind = "denoise"
    start(bench, until, bench.train)
    stop(bench, until)
    assert error_of(preview_of(bench, until)[0], noisy_and_clean(0)[1]) < 20
    assert (project.corrections.can_correct, bench.measurements.text) == (False, "")
    bench.do(bench.jobs.export_results, folder)
    until(lambda: not bench.jobs.current)
    assert "Wrote 2 images" in bench.problems[0]
    assert "damaged.tif" in bench.problems[0]
    result = tifffile.imread(bench.jobs.last_export / "predicted" / "1.tif")
    assert error_of(result, noisy_and_clean(1)[1]) < 20

    close(bench)
    project = open_folder(later := new_bench(), until, folder)
    assert (len(project.images), later.main_action, later.problems) == (3, "Resume", [])
