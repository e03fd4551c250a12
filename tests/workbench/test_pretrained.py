"""Getting DINOv2 from the dock."""

import re

import huggingface_hub
from dock_actions import open_painted, start
from helpers import Gate
from pretrained import tiny_dinov2, without_downloads

from livetrain._workbench import runs_folder


def test_a_stalled_download_shows_its_progress_and_can_be_cancelled(
    bench, until, tmp_path, monkeypatch
):
    def download(repository, file, revision, local_files_only=False, tqdm_class=None):
        assert re.fullmatch("[0-9a-f]{40}", revision)  # a branch or a tag may move
        if local_files_only:
            raise FileNotFoundError(file)
        (bar := tqdm_class(total=80)).update(20)
        stall()
        bar.update(20)
        went_on.append(file)

    stall, went_on = Gate(), []
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    open_painted(bench)
    bench.settings.network = "dinov2"
    with without_downloads(tmp_path):
        bench.train()
        until(lambda: bench.start_progress.fraction == 0.25)
        assert bench.status == "Downloading DINOv2…"
        bench.stop()
        bench.background.executor.drain()
    stall.open()
    assert (bench.run, bench.problems, list(runs_folder().iterdir()), went_on) == (None, [], [], [])


def test_offline_it_points_to_the_setting_for_a_folder(bench, until, tmp_path):
    open_painted(bench)
    bench.settings.network = "dinov2"
    with without_downloads(tmp_path):
        bench.train()
        until(lambda: bench.problems)
        assert "under Settings > DINOv2 folder" in bench.problems[0]
        bench.settings.weights_folder = tiny_dinov2(tmp_path / "weights")
        assert start(bench, until, bench.train).task.model.config.network == "dinov2"
