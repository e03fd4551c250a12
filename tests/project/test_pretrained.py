"""Getting DINOv2 from the dock."""

import re

import huggingface_hub
from helpers import Gate
from pretrained import tiny_dinov2, without_downloads


def test_a_stalled_download_shows_its_progress_and_can_be_cancelled(user, tmp_path, monkeypatch):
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
    user.add_painted()
    user.settings.network = "dinov2"
    with without_downloads(tmp_path):
        user.bench.train()
        user.until(lambda: user.bench.start_progress.fraction == 0.25)
        assert user.status == "Downloading DINOv2…"
        user.bench.stop()
        user.bench.scheduler.drain(None)
    stall.open()
    assert (user.run, user.problems, [*user.project.store.runs.iterdir(), *went_on]) == (
        None,
        "",
        [],
    )


def test_offline_it_points_to_the_setting_for_a_folder(user, tmp_path):
    user.add_painted()
    user.settings.network = "dinov2"
    with without_downloads(tmp_path):
        user.bench.train()
        user.until(lambda: user.problems)
        assert "under Settings > DINOv2 folder" in user.problems
        user.settings.weights_folder = tiny_dinov2(tmp_path / "weights")
        assert user.train().task.model.config.network == "dinov2"
