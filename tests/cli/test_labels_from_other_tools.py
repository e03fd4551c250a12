"""The commands on labels and folders as other tools leave them."""

import csv
import gzip
import json
from dataclasses import replace

import h5py
import nibabel
import numpy as np
import pytest
import tifffile
from helpers import assert_same, cells, state_of
from microscope_files import ome_xml, write_lsm
from PIL import Image
from roifile import ROI_SUBTYPE, ROI_TYPE, ImagejRoi, roiwrite
from shortcuts import short_epochs

from livetrain.segmentation import load_model

IMAGE, IDS = cells(0, (64, 80), gap=3)
MASK = np.uint8(IDS > 0)
LEFT = np.arange(80) < 30


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def save(tmp_path):
    def save_(name, content, **options):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".tif"):
            tifffile.imwrite(path, content, photometric="minisblack", **options)
        elif name.endswith((".png", ".bmp")):
            Image.fromarray(content).save(path)
        elif name.endswith(".h5"):
            with h5py.File(path, "w") as file:
                file.update(content)
        elif name.endswith(".nii.gz"):
            nibabel.save(content, path)
        else:
            text = json.dumps(content).encode()
            path.write_bytes(gzip.compress(text) if name.endswith(".gz") else text)

    return save_


@pytest.fixture
def ok(livetrain):
    """Run a command that must succeed; return its output and its notes."""

    def call(command):
        status, printed, notes = livetrain(*command.split())
        assert status == 0, notes
        return json.loads(printed) if "--json" in command else printed, notes

    return call


def results(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.tif"))


def table(folder, *columns):
    with (folder / "objects.csv").open(encoding="utf-8-sig") as file:
        return [tuple(row[column] for column in columns) for row in csv.DictReader(file)]


def square(x, size, name):
    ring = [[x, 0], [x + size, 0], [x + size, size], [x, size], [x, 0]]
    return {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": [ring]},
        "properties": {"classification": {"name": name, "color": [200, 0, 0]}},
    }


def test_classes_from_qupath_keep_their_names_and_values(ok, save, tmp_path):
    save("l/a.geojson", [square(0, 10, "Tumor"), square(20, 5, "Stroma")])
    save("l/b.json", {"type": "FeatureCollection", "features": [square(0, 4, "Tumor")]})
    save("l/settings.json", {"type": "project"})
    save("new/a.geojson.gz", [square(0, 3, "Tumor"), square(9, 2, "Fat")])
    save("i/a.tif", IMAGE), save("i/b.tif", IMAGE)
    rows, notes = ok("inspect i l --json")
    assert [row["values"] for row in rows] == [[0, 1, 2], [0, 2]]
    assert ("1 Stroma, 2 Tumor" in notes, "left out: settings.json" in notes) == (True, True)
    ok("measure i l --task semantic --out out")
    expected = [("Stroma", "25"), ("Tumor", "100"), ("Tumor", "16")]
    assert table(tmp_path / "out", "class", "area") == expected
    ok("train i l --run run --epochs 0")
    ok("export run --format livetrain --out a.livetrain")
    assert "as 2 Tumor, 3 Fat" in ok("evaluate a.livetrain i new")[1]
    assert "as 2 Tumor, 3 Fat" in ok("train i new --from run --run tuned --epochs 0")[1]
    assert "as 2 Tumor, 3 Fat" in ok("resume tuned")[1]
    assert ok("inspect i/b.tif l/b.json --task instance --json")[0][0]["values"] == [0, 1]


def test_text_among_rois_is_told_of(ok, save):
    box = {"roitype": ROI_TYPE.RECT, "left": 1, "top": 1, "right": 9, "bottom": 9}
    text = ImagejRoi(subtype=ROI_SUBTYPE.TEXT, text="5 µm", name="t", **box)
    roiwrite("a.zip", [text, ImagejRoi(name="r", **box)])
    save("a.tif", IMAGE)
    rows, notes = ok("inspect a.tif a.zip --json")
    assert (rows[0]["values"], "skipped" in notes) == ([0, 1], True)


@pytest.mark.parametrize("task", ["instance", "semantic"])
@pytest.mark.parametrize("outlines", ["imagej", "geojson"])
def test_outlines_of_a_volume_measure_as_its_labels_do(ok, save, tmp_path, task, outlines):
    save("a.tif", np.stack([IMAGE] * 3), metadata={"axes": "ZYX"})
    save("l.tif", np.stack([IDS % 3, IDS, 5 * IDS]))
    ok(f"measure a.tif l.tif --task {task} --outlines {outlines} --out first")
    ok(f"measure a.tif first --task {task} --out second")
    first, second = (table(tmp_path / x, "label", "volume") for x in ("first", "second"))
    assert first == second


def test_rois_that_were_added_to_measured_ones_are_new_objects(ok, save):
    save("a.tif", IMAGE), save("l.tif", np.where(LEFT, 0, np.arange(64)[:, None] // 32 * 5 + 2))
    ok("measure a.tif l.tif --outlines imagej --out out")
    drawn = ImagejRoi(roitype=ROI_TYPE.RECT, left=1, top=1, right=5, bottom=5, name="new")
    copy = replace(drawn, top=8, bottom=9, name="copy", props="livetrain_label: 7\n")
    roiwrite("out/a.zip", [drawn, copy], mode="a")
    assert ok("inspect a.tif out/a.zip --json")[0][0]["values"] == [0, 2, 7, 8, 9]


def test_datasets_of_hdf5_are_named_for_a_file_or_a_folder(livetrain, ok, save, tmp_path):
    for name in ("h/a.h5", "h/day2/b.h5"):
        save(name, {"volumes/raw": IMAGE, "label": MASK})
    assert '"h/*.h5/volumes/raw"' in livetrain("inspect", "h")[2]
    assert '"h/*.h5/label"' in livetrain("inspect", "h", "h")[2]
    assert ok("inspect h/a.h5/volumes/raw h/a.h5/label --json")[0][0]["values"] == [0, 1]
    assert "on 2 images" in ok("train h/*.h5/volumes/raw h/*.h5/label --run run --epochs 0")[0]
    ok("resume run")
    ok("predict run h/*.h5/volumes/raw --out out")
    assert results(tmp_path / "out") == ["a.tif", "day2/b.tif"]
    assert ok("evaluate run h/*.h5/volumes/raw out --json")[0]["mean_iou"] == 1
    assert livetrain("predict", "run", "h/*.h5/volumes/raw", "--out", "h")[0] == 2


def test_a_pattern_picks_some_files_of_a_folder(ok, save):
    for name in ("s1_dapi", "s1_gfp", "s2_dapi", "s2_gfp"):
        save(f"d/{name}.tif", IMAGE), save(f"d/{name[:2]}_nuclei.png", MASK)
    rows = ok("inspect d/*_dapi.tif d/*_nuclei.png --json")[0]
    assert [(row["image"][2:], row["labels"][2:]) for row in rows] == [
        ("s1_dapi.tif", "s1_nuclei.png"),
        ("s2_dapi.tif", "s2_nuclei.png"),
    ]


def test_a_pattern_that_fits_nothing_is_named(livetrain, save):
    save("d/a.tif", IMAGE)
    assert "named like *.png" in livetrain("inspect", "d/*.png")[2]


def test_a_dataset_for_nnunet_with_labels_in_any_orientation(ok, save, tmp_path):
    image, affine = np.stack([IMAGE] * 5).T, np.diag([-1.0, 1, 2, 1])
    labels = nibabel.Nifti1Image(np.stack([MASK * (z > 2) for z in range(5)]).T, affine)
    turned = labels.as_reoriented([[1, -1], [2, 1], [0, -1]])
    blank = nibabel.Nifti1Image(np.asarray(labels.dataobj), np.eye(4))
    for case, own in enumerate([labels, turned, blank]):
        save(f"labelsTr/liver_{case}.nii.gz", own)
        for channel in range(2):
            save(f"imagesTr/liver_{case}_000{channel}.nii.gz", nibabel.Nifti1Image(image, affine))
    notes = ok("measure imagesTr labelsTr --out tables")[1]
    assert "liver_1.nii.gz is stored in another orientation" in notes
    assert "liver_2.nii.gz states another place in the scanner" in notes
    rows = table(tmp_path / "tables", "centroid_z", "centroid_x", "mean_intensity_2")
    assert rows == rows[: IDS.max()] * 3
    ok("train imagesTr labelsTr --run run --epochs 0")
    ok("predict run imagesTr --out out")
    assert results(tmp_path / "out") == [f"liver_{case}.tif" for case in range(3)]


@pytest.mark.parametrize("labels", ["d", "d/a_seg.npy", "only"])
def test_cellposes_pickle_comes_with_a_way_to_its_masks(livetrain, save, labels):
    save("d/a.tif", IMAGE), save("d/a_seg.npy", "no array"), save("only/a_seg.npy", "no array")
    status, _, notes = livetrain("train", "d/a.tif", labels, "--run", "run")
    assert (status, "save_tif" in notes) == (2, True)


@pytest.mark.parametrize("labels", [["a.tif"], ["a_z2.tif"], ["a_z1.png", "a_z2.png", "a_z3.png"]])
def test_the_files_of_an_ome_set_are_one_image(ok, save, tmp_path, labels):
    names, stack = [f"a_z{z}.ome.tif" for z in (1, 2, 3)], np.stack([MASK] * 3)
    for name in names:
        xml = ome_xml(stack.shape, [[(each, 0) for each in names]], name)
        save(f"i/{name}", np.uint16(100 * IMAGE + 99), description=xml, metadata=None)
    for name in labels:
        save(f"l/{name}", stack if len(labels) == 1 else MASK)
    for command in ("inspect i --json", "inspect i l --json"):
        rows, notes = ok(command)
        assert ([row["shape"] for row in rows], "2 more files" in notes) == ([[3, 64, 80]], True)
    ok("train i l --run run --epochs 0")
    ok("predict run i --out out")
    assert results(tmp_path / "out") == ["a_z1.ome.tif"]


@pytest.mark.parametrize(
    "slices", [{1: [2]}, {0: [3], 1: [1], 3: [3]}, {0: [0, 3], 1: [1], 3: [1, 2]}]
)
def test_labels_for_some_slices_of_a_volume_go_with_those(ok, save, tmp_path, slices):
    for frame in range(4):
        save(f"01/t{frame:03}.tif", np.uint8([MASK * 0 + 10 * frame + z for z in range(5)]))
        for z in slices.get(frame, ()):
            save(f"01_GT/SEG/man_seg_{frame:03}_{z:03}.tif", IDS)
    assert "no labels are left out" in ok("measure 01 01_GT/SEG --out tables")[1]
    shades = {int(shade) for (shade,) in table(tmp_path / "tables", "mean_intensity_1")}
    assert shades == {10 * frame + z for frame, own in slices.items() for z in own}
    assert "in 2D" in ok("train 01 01_GT/SEG --task instance --run run --epochs 0")[0]


def test_results_mirror_subfolders_of_any_format(ok, save, tmp_path):
    for name in ("a.tif", "b.bmp", "day2/a.tif"):
        save(f"i/{name}", np.uint8(100 * IMAGE + 50)), save(f"l/{name}", MASK)
    write_lsm(tmp_path / "i/day2/c.lsm", np.zeros((1, 2, 3, 16, 16), np.uint8))
    assert "left out: day2/c.lsm" in ok("train i l --run run --epochs 0 --channel 1")[1]
    ok("predict run i --out out")
    assert results(tmp_path / "out") == ["a.tif", "b.tif", "day2/a.tif", "day2/c.tif"]


def test_numbered_slices_are_one_stack_on_request_and_a_gap_is_told_of(ok, save, tmp_path):
    for z in (8, 9, 10, 12):
        save(f"i/a_{z}.tif", IMAGE), save(f"l/a_{z}.png", MASK * (z > 9))
    assert len(ok("inspect i l --json")[0]) == 4
    printed, notes = ok("train i l --stack --run run --epochs 0")
    assert ("in 3D" in printed, "after number 10" in notes) == (True, True)
    ok("predict run i --out out")
    assert tifffile.imread("out/a.tif").shape == (4, 64, 80)
    ok("measure i l --stack --out tables")
    assert set(table(tmp_path / "tables", "image", "centroid_z")) == {("a.tif", "2.5")}


@pytest.mark.slow
@short_epochs(24)
@pytest.mark.parametrize(("task", "mark"), [("semantic", -1), ("instance", 255)])
def test_ignored_pixels_are_neither_learnt_nor_scored(livetrain, ok, save, task, mark):
    truth = np.int16(MASK if task == "semantic" else IDS)
    save("a.tif", IMAGE), save("part.tif", np.where(np.arange(80) < 50, mark, truth))
    for command in ("inspect", "measure --out tables"):
        status, _, notes = livetrain(*f"{command} a.tif part.tif --task {task}".split())
        assert (status, f"give --ignore {mark}" in notes) == (2, True)
    ok(f"train a.tif part.tif --task {task} --ignore {mark} --run run --epochs 3")
    ok("predict run a.tif --out out")
    assert ((tifffile.imread("out/a.tif") > 0) == MASK).mean() > 0.9
    save("own.tif", np.where(LEFT, mark, np.int16(tifffile.imread("out/a.tif"))))
    scores = ok("evaluate run a.tif own.tif --json")[0]
    assert scores.get("mean_iou", scores.get("mean_ap")) == 1


def test_what_is_said_of_labels_is_inherited_until_it_is_overruled(livetrain, ok, save):
    save("a.tif", IMAGE), save("void.png", np.where(LEFT, 255, MASK))
    save("inverted.png", 255 - 255 * MASK), save("usual.png", 255 * MASK)
    ok("train a.tif void.png --ignore 255 --run void --epochs 0")
    ok("export void --format livetrain --out void.livetrain")
    ok("train a.tif void.png --from void.livetrain --run tuned --epochs 0")
    ok("train a.tif void.png --from tuned --ignore none --run all --epochs 0")
    assert [255 in load_model(run).classes for run in ("tuned", "all")] == [False, True]
    ok("evaluate all a.tif void.png")
    ok("train a.tif inverted.png --task instance --background white --run a --epochs 0")
    ok("train a.tif inverted.png --task instance --from a --run b --epochs 0")
    for command in ("resume b", "evaluate b a.tif inverted.png"):
        assert "255 as its background" in ok(command)[1]
    assert "give --background 0" in livetrain("evaluate", "b", "a.tif", "usual.png")[2]
    ok("evaluate b a.tif usual.png --background 0")
    ok("train a.tif inverted.png --background 255 --run classes --epochs 0")
    assert "give --background 0" in livetrain("evaluate", "classes", "a.tif", "usual.png")[2]
    assert (
        "--ignore none"
        in livetrain("train", "a.tif", "usual.png", "--from", "void", "--run", "c")[2]
    )


def test_a_run_of_version_2_goes_on_with_the_background_that_it_guessed(ok, save, tmp_path):
    save("a.tif", IMAGE), save("l.png", 255 - 255 * MASK)
    ok("train a.tif l.png --task instance --background 255 --run run --epochs 0")
    stored = json.loads((file := tmp_path / "run/run.json").read_text())
    del stored["settings"]["recipe"]["background_value"]
    stored["settings"]["recipe"]["version"] = 2
    file.write_text(json.dumps(stored))
    assert "255 as its background" in ok("resume run")[1]


@short_epochs()
def test_pixels_with_no_data_do_not_count_however_they_are_marked(ok, save):
    image, models = np.float32(np.uint16(100 * IMAGE + 99)), []
    files = {
        "nan": (np.where(LEFT, np.nan, image), []),
        "least": (np.where(LEFT, np.finfo("f4").min, image), []),
        "code": (np.int16(np.where(LEFT, -9999, image)), []),
        "tag": (np.uint16(np.where(LEFT, 0, image)), [("GDAL_NODATA", "s", 0, "0", True)]),
    }
    for number, (name, (pixels, tags)) in enumerate(files.items()):
        save(f"{name}.tif", pixels, extratags=tags), save("l.png", np.where(LEFT, number, MASK))
        assert "do not count" in ok(f"train {name}.tif l.png --run {name} --epochs 1")[1]
        models.append(state_of(load_model(name)))
        assert_same(models[0], models[-1])
    ok("predict nan tag.tif --out out")
    assert np.unique(tifffile.imread("out/tag.tif")[:, LEFT]).tolist() == [0]


@pytest.mark.parametrize(
    ("masks", "options", "cause"),
    [
        ([MASK * 0], [], "nothing to train on"),
        ([MASK * 0 + 7], ["--ignore", 7], "all pixels have the ignored label"),
        ([MASK], ["--sparse"], "only one class"),
        ([MASK, MASK * 255], [], "disagree"),
        ([1 - MASK], ["--task", "instance"], "--background 1"),
        ([MASK], ["--background", "pale"], "is no label"),
        ([np.uint8(100 * IMAGE + 50)], [], "looks like an image"),
        ([MASK], ["--channel", 2], "channel 2 is asked for"),
    ],
)
def test_inspect_refuses_what_train_does(livetrain, save, masks, options, cause):
    for number, mask in enumerate(masks):
        save(f"i/{number}.tif", IMAGE), save(f"l/{number}.png", mask)
    for command in (["inspect"], ["train", "--run", "run"]):
        status, _, notes = livetrain(*command, "i", "l", *options)
        assert (status, cause in notes) == (2, True), notes
