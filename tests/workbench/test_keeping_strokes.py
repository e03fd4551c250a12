"""Strokes are kept before Train, and when the run folder cannot take them."""

import os
import shutil
import textwrap

import numpy as np
import pytest
import tifffile
from dock_actions import close_layer, open_image, open_painted, paint, saved, start, stop
from helpers import Gate, blobs, contents, script, strokes_of

from livetrain._workbench import ImageLayer, LabelsLayer, starting, strokes
from livetrain._workbench.draft_file import DraftContent, ImageKey, drafts_folder, read_draft
from livetrain._workbench.label_file import PackedLabels

DAB = np.eye(96, 80, dtype=np.uint8)


def drafts():
    return sorted(drafts_folder().glob("*.tif"))


def has_draft(data):
    try:
        return any(np.array_equal(tifffile.imread(file), data) for file in drafts())
    except FileNotFoundError:  # it has just been removed
        return False


def settle(bench):
    """Let a workbench finish all that it has to save and to bring back."""
    bench.poll()
    bench.drafts.save([])
    bench.drafts.executor.drain()
    bench.poll()


def leave(bench, benches):
    benches.remove(bench)
    bench.close()
    bench.background.executor.drain()
    bench.drafts.executor.drain()
    if bench.run:
        bench.run.worker.close()


def full_disk(*args, **keywords):
    raise OSError("No space left")


def dock_script(tmp_path, source):
    preamble = f"""
        import os, pathlib, platformdirs, numpy as np
        platformdirs.user_data_path = lambda name, **_: pathlib.Path({str(tmp_path)!r}, name)
        from dock_actions import *
        from livetrain._workbench import Workbench
        bench = Workbench()
        def until(condition):
            while bench.poll() or not condition():
                pass
        _, labels = open_painted(bench)
    """
    return script(textwrap.dedent(preamble) + textwrap.dedent(source), check=False)


def test_strokes_from_before_train_come_back_with_their_image_after_a_kill(bench, until, tmp_path):
    dock_script(
        tmp_path,
        """
        from livetrain._workbench.draft_file import drafts_folder
        until(lambda: any(drafts_folder().glob("*.tif")))
        os.kill(os.getpid(), 9)
        """,
    )
    other, _ = open_image(bench, 1, "A")
    settle(bench)
    assert bench.selection.labels == []
    close_layer(bench, other)
    _, values = open_image(bench, 0, "renamed")
    until(lambda: bench.selection.picks[0].labels)
    np.testing.assert_array_equal(bench.selection.picks[0].labels.data, values)
    assert "back, in the layer 'A strokes (restored)'" in bench.status
    start(bench, until, bench.train)
    until(lambda: not drafts())
    np.testing.assert_array_equal(saved(bench), values)


def test_there_is_no_draft_of_an_empty_layer_or_of_untouched_masks(bench, until):
    _, values = open_image(bench)
    bench.selection.add(masks := LabelsLayer("masks", values.copy()))
    bench.layer_changed(masks)  # as for a new view
    bench.add_labels()
    settle(bench)
    assert drafts() == []
    labels = paint(bench, values)
    until(lambda: has_draft(values))
    labels.data[:] = 0
    bench.layer_changed(labels)
    until(lambda: not any(drafts_folder().iterdir()))


def test_a_closed_layer_keeps_its_draft_and_it_never_overwrites_another_layer(bench, until):
    image, labels = open_painted(bench)
    bench.selection.set_layers([])
    until(lambda: has_draft(labels.data))
    bench.selection.add(ImageLayer("A", image.data), mine := LabelsLayer("mine", DAB.copy()))
    until(lambda: "choose it under Labels" in bench.status)
    assert bench.selection.picks[0].labels is mine
    np.testing.assert_array_equal([x.data for x in bench.selection.labels], [DAB, labels.data])


def test_a_new_dock_on_the_same_layers_adds_no_layer_and_no_draft(bench, benches, new_bench, until):
    image, labels = open_painted(bench)
    leave(bench, benches)
    second = new_bench()
    second.selection.add(ImageLayer("A", image.data), LabelsLayer("strokes", labels.data))
    settle(second)
    paint(second, DAB)
    until(lambda: has_draft(labels.data))
    assert (len(second.selection.labels), len(drafts())) == (1, 1)


def test_two_windows_on_one_image_keep_a_draft_each(bench, new_bench, until):
    _, first = open_painted(bench)
    until(drafts)
    open_image(other := new_bench())
    until(lambda: other.selection.labels)
    second = paint(other, DAB * 7)
    until(lambda: has_draft(first.data) and has_draft(second.data))


def test_strokes_are_saved_while_a_run_gets_ready(bench, until, monkeypatch):
    gate, build = Gate(), starting.new_run
    monkeypatch.setattr(starting, "new_run", lambda *args: gate() or build(*args))
    open_painted(bench)
    bench.train()
    gate.wait()
    labels = paint(bench, DAB)
    until(lambda: has_draft(labels.data))
    gate.open()
    until(lambda: bench.run and not drafts())
    np.testing.assert_array_equal(saved(bench), labels.data)


def test_strokes_that_an_earlier_run_holds_get_no_draft(bench, until):
    _, labels = open_painted(bench)
    start(bench, until, bench.train)
    stop(bench, until)
    open_painted(bench, 1, "B")
    start(bench, until, bench.train)
    until(lambda: not drafts())
    bench.layer_changed(labels)
    settle(bench)
    assert drafts() == []
    labels.data[1, 1] = 9
    bench.layer_changed(labels)
    until(lambda: has_draft(labels.data))


@pytest.mark.parametrize("shape", [(5, 7), (300, 513), (3, 20, 4), (2, 1, 260, 3)])
@pytest.mark.parametrize("dtype", [np.uint8, np.int64, bool])
def test_a_draft_is_a_plain_tiff_of_the_layer(tmp_path, shape, dtype):
    data = np.zeros(shape, dtype)
    data.flat[[0, 11, -1]] = 1, 200, 3
    DraftContent("é", ImageKey("A", [], ""), PackedLabels.of(data)).write(
        file := tmp_path / "a.tif"
    )
    assert read_draft(file)[0] == "é"
    np.testing.assert_array_equal(read_draft(file)[1], data)
    np.testing.assert_array_equal(tifffile.imread(file), data)


def test_a_damaged_draft_is_named_and_left_alone(bench, benches, new_bench, until):
    open_painted(bench)
    leave(bench, benches)
    (file,) = drafts()
    file.write_bytes(file.read_bytes()[:-40])
    file.with_name("other.tif").write_text("not a draft")
    before = contents(drafts_folder())
    open_image(second := new_bench())
    until(lambda: second.problems)
    assert (str(file) in second.problems[0], contents(drafts_folder())) == (True, before)


def test_with_no_data_folder_strokes_go_to_a_temporary_file_until_it_is_back(
    bench, until, tmp_path
):
    (tmp_path / "livetrain").write_text("a file is in the way")
    _, labels = open_painted(bench)
    until(lambda: bench.problems)
    (file,) = (tmp_path / "temp").iterdir()
    assert str(file) in bench.problems[0]
    assert os.name == "nt" or file.stat().st_mode & 0o077 == 0
    np.testing.assert_array_equal(tifffile.imread(file), labels.data)
    (tmp_path / "livetrain").unlink()
    until(lambda: not bench.problems)
    assert (has_draft(labels.data), file.exists()) == (True, False)
    assert os.name == "nt" or drafts()[0].parent.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("then", ["stop", "continue_training", "train"])
def test_unsaved_strokes_are_in_a_draft_until_a_run_folder_takes_them(
    bench, until, monkeypatch, then
):
    _, labels = open_painted(bench)
    start(bench, until, bench.train)
    with monkeypatch.context() as patch:
        patch.setattr(strokes, "write_piece", full_disk)
        paint(bench, DAB)
        stop(bench, until)
        if then == "continue_training":
            start(bench, until, bench.continue_training)
        until(lambda: has_draft(labels.data) and str(drafts()[0]) in "".join(bench.problems))
    if then == "train":
        start(bench, until, bench.train)
    until(lambda: not bench.problems and not drafts())
    np.testing.assert_array_equal(saved(bench), labels.data)


def test_a_new_run_on_another_image_says_where_the_last_runs_strokes_are(bench, until):
    _, labels = open_painted(bench)
    start(bench, until, bench.train)
    stop(bench, until)
    shutil.rmtree(bench.run.handle.folder)
    open_painted(bench, 1, "B")
    start(bench, until, bench.train)
    until(lambda: len(drafts()) == 1 and "strokes" not in bench.background)
    assert (has_draft(labels.data), str(drafts()[0]) in bench.problems[0]) == (True, True)


def test_a_renamed_run_folder_is_noticed_with_no_new_stroke(bench, until, tmp_path):
    _, labels = open_painted(bench)
    start(bench, until, bench.train)
    stop(bench, until)
    (folder := bench.run.handle.folder).rename(tmp_path / "moved")
    until(lambda: str(folder) in "".join(bench.problems))
    assert (has_draft(labels.data), folder.exists()) == (True, False)
    (tmp_path / "moved").rename(folder)
    until(lambda: not bench.problems and not drafts())
    shutil.rmtree(folder / "labels")
    until(lambda: np.array_equal(saved(bench), labels.data))


def test_closing_the_dock_rescues_the_last_stroke_and_logs_where(
    bench, benches, until, monkeypatch, caplog
):
    _, labels = open_painted(bench)
    start(bench, until, bench.train)
    monkeypatch.setattr(strokes, "write_piece", full_disk)
    paint(bench, DAB)
    leave(bench, benches)
    assert (has_draft(labels.data), str(drafts()[0]) in caplog.text) == (True, True)


@pytest.mark.parametrize("run", ["none", "usable", "moved"])
def test_the_last_stroke_is_saved_at_exit(benches, tmp_path, run):
    result = dock_script(
        tmp_path,
        f"""
        if {run != "none"}:
            start(bench, until, bench.train)
            stop(bench, until)
        if {run == "moved"}:
            bench.run.handle.folder.rename({str(tmp_path / "moved")!r})
        paint(bench, np.eye(96, 80, dtype=np.uint8))
        """,
    )
    (file,) = [*drafts(), *tmp_path.glob("livetrain/runs/*/labels/*")]
    np.testing.assert_array_equal(tifffile.imread(file), np.where(DAB, 1, strokes_of(blobs()[1])))
    assert (result.returncode, str(file) in result.stderr) == (0, run == "moved")


@pytest.mark.parametrize("has_failed", [False, True])
def test_at_exit_a_closed_dock_saves_only_what_it_could_not_before(
    bench, benches, until, monkeypatch, has_failed
):
    _, labels = open_painted(bench)
    start(bench, until, bench.train)
    until(lambda: not drafts() and "strokes" not in bench.background)
    before = labels.data.copy()
    with monkeypatch.context() as patch:
        patch.setattr(strokes, "write_piece", full_disk)
        patch.setattr(DraftContent, "write", full_disk)
        if has_failed:
            paint(bench, DAB * 2)
        leave(bench, benches)
    paint(bench, DAB)
    bench.save_at_exit()
    assert has_draft(labels.data) == has_failed
    np.testing.assert_array_equal(saved(bench), before)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork here.")
def test_a_forked_child_exits_without_waiting_or_saving(benches, tmp_path):
    result = dock_script(
        tmp_path,
        """
        import signal
        bench.drafts.executor.drain()
        with bench.drafts.outside([])[0]._lock:  # as in the middle of a save
            if (child := os.fork()) == 0:
                signal.alarm(60)
                bench.close()
            else:
                os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        """,
    )
    assert (result.returncode, drafts()) == (0, [])
