"""What the commands write: never over someone's work, and nothing left half done."""

import errno
import io
import os
import shutil
import signal
import tempfile
import zipfile

import numpy as np
import pytest
import tifffile
import zarr
from helpers import ROOT, blobs, contents
from PIL import Image
from shortcuts import forked

import livetrain as lt
from livetrain._io import outputs, scratch
from livetrain._jobs import TrainedModel
from livetrain.segmentation import Classes

posix = pytest.mark.skipif(os.name == "nt", reason="needs links, pipes and SIGTERM")


@pytest.fixture(autouse=True)
def _run_and_images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "tests/runs/format-1/classes-from-masks", "run")
    (tmp_path / "in").mkdir()
    for seed, name in enumerate("abc"):
        Image.fromarray(60 * blobs(seed)[1]).save(f"in/{name}.png")


PREDICT = "predict", "run", "in", "--out", "out"
EXPORT = "export", "run", "--format", "bioimageio", "--out"


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def paint(path):
    with Image.open(path) as image:
        image.load()
        image.paste(7, (0, 0, 9, 9))
        image.save(path)


def drop_checksum(path):
    path.write_bytes(path.read_bytes()[: -len(outputs.BLANK_CHECKSUM)])


def calibrate_in_place(path):
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages.first.tags["XResolution"].overwrite((7, 1))


@pytest.mark.parametrize(
    "edit", [paint, calibrate_in_place, drop_checksum, lambda path: path.write_bytes(b"")]
)
def test_an_edited_result_is_kept_and_the_others_are_replaced(livetrain, tmp_path, edit):
    livetrain(*PREDICT)
    edit(tmp_path / "out/a.tif")
    before = contents(tmp_path / "out")
    shutil.copy("in/b.png", "in/c.png")
    status, _, notes = livetrain(*PREDICT)
    assert (status, "a.tif, which has been edited" in notes) == (2, True)
    after = contents(tmp_path / "out")
    assert [path.name for path in after if after[path] != before[path]] == ["c.tif"]


def test_an_edit_during_the_prediction_is_kept(livetrain, tmp_path, monkeypatch):
    livetrain(*PREDICT)
    label_tiles = Classes.label_tiles

    def slow(*arguments):
        paint("out/a.tif")
        return label_tiles(*arguments)

    monkeypatch.setattr(Classes, "label_tiles", slow)
    assert (livetrain(*PREDICT)[0], tifffile.imread("out/a.tif")[0, 0]) == (2, 7)


def test_an_export_with_added_files_is_kept(livetrain):
    assert [livetrain(*EXPORT, "run/model.zip")[0] for _ in range(2)] == [0, 0]
    with zipfile.ZipFile("run/model.zip", "a") as package:  # which keeps the zip's comment
        package.writestr("LICENSE", "mine")
    assert livetrain(*EXPORT, "run/model.zip")[0] == 2
    assert zipfile.Path("run/model.zip", "LICENSE").read_text() == "mine"


def test_the_demo_keeps_another_picture(livetrain):
    status, _, notes = livetrain("demo", "--headless", "--out", "in/a.png")
    assert (status, "It is kept" in notes) == (2, True)


@posix
@pytest.mark.parametrize(
    "line",
    [
        "predict run in --out in",
        "predict run in --out link",
        "predict run link --out in/new/..",
        "predict run in --out run/labels",
        "predict run in --out run/images",
        "predict run in --out run/checkpoints/new",
        "predict run in --out run/findings.json",
        "predict run in --out loop",
        "predict run a.zarr --out a.zarr/labels",
        "predict run . --out a.zarr/labels",
        "export run --format bioimageio --out run/labels/a.zip",
        "export run --format bioimageio --out run/findings.json",
        "export run --format bioimageio --out in",
        "train a.zarr run/labels/a.tif --run a.zarr/run",
        "train run/images run/labels --from run --run run/checkpoints/new",
    ],
)
def test_a_place_that_would_spoil_an_input_is_refused(livetrain, tmp_path, line):
    (tmp_path / "link").symlink_to("in")
    (tmp_path / "loop").symlink_to("loop")
    zarr.save_array("a.zarr", tifffile.imread("run/images/a.tif"))
    before = contents(tmp_path), set(tmp_path.rglob("*"))
    status, _, notes = livetrain(*line.split())
    assert (status, "another" in notes) == (2, True), notes
    assert (contents(tmp_path), set(tmp_path.rglob("*"))) == before


@pytest.mark.parametrize("out", ["in/results", "run/results"])
def test_a_subfolder_spoils_nothing(livetrain, out):
    assert [livetrain("predict", "run", "in", "--out", out)[0] for _ in range(2)] == [0, 0]


@posix
def test_links_are_not_written_through(livetrain, tmp_path):
    livetrain(*PREDICT)
    (tmp_path / "in/d.tif").symlink_to(tmp_path / "out/a.tif")  # an input that is a result
    (tmp_path / "out/.b.tif.partial").symlink_to(tmp_path / "in/b.png")
    shutil.copy("in/b.png", "in/a.png")
    before = contents(tmp_path / "in")
    assert (livetrain(*PREDICT)[0], contents(tmp_path / "in")) == (2, before)


@posix
def test_no_kind_of_bad_file_ends_a_batch(livetrain, tmp_path):
    os.mkfifo("in/0 pipe.tif")
    (tmp_path / "in/0 loop.tif").symlink_to("0 loop.tif")
    for name in ("0 twin.png", "0 Twin.jpg", "0" * 250 + ".png", "0 folder.png"):
        shutil.copy("in/a.png", f"in/{name}")
    (tmp_path / "out/0 folder.tif").mkdir(parents=True)
    status, _, notes = livetrain(*PREDICT)
    assert (status, "6 images were left out" in notes) == (2, True), notes
    assert names_in(tmp_path / "out") == ["0 folder.tif", "a.tif", "b.tif", "c.tif"]


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (MemoryError(), "not enough memory for"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), "not enough memory for"),
        (IndexError("odd"), "IndexError: odd"),
    ],
)
def test_no_kind_of_error_ends_a_batch(livetrain, tmp_path, monkeypatch, error, cause):
    def failing(function):
        def call(*arguments):
            if "a.png" in repr(arguments):
                raise error
            return function(*arguments)

        return call

    monkeypatch.setattr(Classes, "predict", failing(Classes.predict))
    status, _, notes = livetrain(*PREDICT)
    assert (status, cause in notes, "a.png" in notes) == (2, True, True)
    assert names_in(tmp_path / "out") == ["b.tif", "c.tif"]
    monkeypatch.setattr("livetrain._cli.inspecting.open_file", failing(lambda *_: []))
    assert cause in livetrain("inspect", "in")[2]


def test_cancelling_does_end_a_batch(tmp_path):
    errors = [KeyError("cancelled")]

    def cancel_once(done):
        if errors:
            raise errors.pop()

    model = TrainedModel.load(lt.load_run("run"))
    files, hints = sorted((tmp_path / "in").iterdir()), model.config.hints(None)
    with pytest.raises(KeyError, match="cancelled"):
        model.predict_files(files, tmp_path / "out", cancel_once, hints, tmp_path / "in")
    assert names_in(tmp_path / "out") == []


def no_space(*arguments, **keywords):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("is_temporary", [True, False])
def test_the_place_that_is_full_is_blamed(livetrain, tmp_path, monkeypatch, is_temporary):
    monkeypatch.setattr(scratch, "IN_MEMORY_PIXELS", 0)
    if is_temporary:
        full = type("Full", (io.BytesIO,), {"write": no_space})
        monkeypatch.setattr(tempfile, "TemporaryFile", lambda prefix: full())
    else:
        monkeypatch.setattr(tifffile.TiffWriter, "write", no_space)
    status, _, notes = livetrain(*PREDICT)
    assert (status, "No space left" in notes, names_in(tmp_path / "out")) == (2, True, [])
    assert ("TMPDIR" in notes, "that out is" in notes) == (is_temporary, not is_temporary)


@pytest.mark.slow
@posix
@pytest.mark.parametrize(
    "line",
    [
        " ".join(PREDICT),
        " ".join(EXPORT) + " out/model.zip",
        "train run/images run/labels --run out",
    ],
)
def test_sigterm_in_the_middle_of_a_write_leaves_no_temporary_file(tmp_path, line):
    (temporary := tmp_path / "temporary").mkdir()
    program = f"""
        import signal, tempfile
        from livetrain import _cli
        from livetrain._control import files
        from livetrain._io import scratch

        def sync(path, real=files.sync):
            files.sync = real
            assert path.exists() and path.suffix == ".partial"
            os.kill(os.getpid(), signal.SIGTERM)

        files.sync, scratch.IN_MEMORY_PIXELS, sys.argv = sync, 0, ["livetrain", *{line.split()}]
        tempfile.tempdir = {str(temporary)!r}
        _cli.main()
    """
    with forked(program) as (process, output):
        printed = output.read()
        process.join()
    assert process.exitcode == 128 + signal.SIGTERM, printed
    assert [*tmp_path.rglob("*.partial"), *temporary.glob("livetrain*")] == []


def test_a_large_array_has_no_file_that_could_be_left(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "in"))
    with scratch.scratch((6000, 6000), np.uint16, (1024, 1024)) as array:
        array[:700, :700] = 1
        array[600:800, 600:800] = 2
        assert np.bincount(array[:900, :900].ravel()).tolist() == [290_000, 480_000, 40_000]
        assert os.name == "nt" or names_in(tmp_path / "in") == ["a.png", "b.png", "c.png"]
