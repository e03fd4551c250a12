import numpy as np
import pytest
import tifffile

import livetrain as lt
from livetrain._datasets.folders import name_in
from livetrain._datasets.pairing import find_dataset, find_images, list_images, pair
from livetrain._io import outputs
from livetrain._io.classes import Prediction
from livetrain._io.outputs import BLANK_CHECKSUM, writing_output
from livetrain._io.stack import Stack
from livetrain._io.writing import write_tiff
from livetrain._migrations.recipe_runs import pair_as_version_1


def folder_of(path, *names):
    path.mkdir()
    for name in names:
        (path / name).touch()
    return path


def names(pairs):
    return {image.name: labels.name for image, labels in pairs.matched}


def test_files_pair_by_name_and_never_by_order(tmp_path):
    expected = {
        "a.ome.tif": "a_mask.png",
        "B.png": "b.TIFF",
        "caf\u00e9 1.jpg": "cafe\u0301 1_GT.tif",
        "e_img.tif": "e_masks.tif",
        "f.tif": "f.tif_RoiSet.zip",
    }
    images = folder_of(tmp_path / "i", *expected, "d.tif", "._a.tif", ".DS_Store")
    labels = folder_of(tmp_path / "l", *expected.values(), "z.tif", "Thumbs.db", "desktop.ini")
    pairs = pair(images, labels)
    assert names(pairs) == expected
    assert (pairs.unlabelled, pairs.unused) == ([images / "d.tif"], [labels / "z.tif"])
    assert names(pair(images / "d.tif", labels / "b.TIFF")) == {"d.tif": "b.TIFF"}


def test_images_and_labels_may_share_a_folder(tmp_path):
    both = folder_of(tmp_path / "both", "a.tif", "a_masks.tif", "b.tif")
    for images, labels in [(both, both), (both / "a.tif", both), (both, both / "a_masks.tif")]:
        assert names(pair(images, labels)) == {"a.tif": "a_masks.tif"}


@pytest.mark.parametrize("ending", ["_Object Identities.tiff", "_anno.bmp", "-binary.png"])
def test_in_one_folder_a_longer_name_may_be_that_of_labels(tmp_path, ending):
    expected = {f"well{n}.tif": f"well{n}{ending}" for n in (1, 2, 10)}
    others = "well1_Probabilities.h5", "well1_2.tif"
    both = folder_of(tmp_path / "both", *expected, *expected.values(), *others)
    pairs = pair(both, both)
    assert (names(pairs), "paired by the part" in pairs.notes[0]) == (expected, True)
    assert {file.name for file in pairs.unlabelled} == set(others)


def test_two_candidates_are_refused(tmp_path):
    images = folder_of(tmp_path / "i", "a.tif")
    with pytest.raises(lt.BadInput, match="same name"):
        pair(images, folder_of(tmp_path / "l", "a.png", "a_seg.tif"))
    with pytest.raises(lt.BadInput, match="same name"):
        pair(tree(images, "a.czi"), folder_of(tmp_path / "m", "a.png"))


def tree(root, *files):
    for name in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def paired(root, images, labels):
    pairs = pair(tree(root / "i", *images), tree(root / "l", *labels))
    return {name_in(root / "i", a): name_in(root / "l", b) for a, b in pairs.matched}


@pytest.mark.parametrize("numbers", [[0], [7], [0, 1, 2, 10, 11]])
@pytest.mark.parametrize(
    ("image", "labels"),
    [
        ("case_{:03}_0000.png", "case_{:03}.png"),
        ("t{:03}.tif", "man_seg{:03}.tif"),
        ("well {}.tif", "well {}_Simple Segmentation.tiff"),
        ("well {}.tif", "well {}_Object Identities.tiff"),
        ("{}_training.tif", "{}_manual1.png"),
        ("img_{}.tif", "mask_{:04}.tif"),
        ("a{0}_raw_z{0}.tif", "a{0}_gt_z{0}.tif"),
        ("x{}.tif", "drawn by Ada x{}.tif"),
        ("day{}/a.tif", "day{}/a_mask.png"),
        ("day{}/a.tif", "day{}_a.png"),
        ("day1/a{}.tif", "a{}.png"),
        ("s{}/dapi.tif", "s{}/RoiSet.zip"),
    ],
)
def test_the_habits_of_other_tools_pair(tmp_path, image, labels, numbers):
    expected = {image.format(n): labels.format(n) for n in numbers}
    assert paired(tmp_path, [*expected, image.format(99)], expected.values()) == expected
    pair(tmp_path / "i", tmp_path / "l").checked()


def test_a_habit_with_no_known_word_is_learnt_and_told(tmp_path):
    expected = {f"s{n}_dapi.tif": f"s{n}_nuclei.tif" for n in range(3)}
    assert paired(tmp_path, expected, expected.values()) == expected
    assert "s0_dapi.tif with s0_nuclei.tif" in pair(tmp_path / "i", tmp_path / "l").notes[0]


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("a b", "x y"),
        ("cell1 cell2", "cell10 cell20"),
        ("cell_a", "cell_b_mask"),
        ("day1_1 day1_2", "day2_1_mask day2_2_mask"),
        ("day1/a", "day2/a"),
        ("day1/a day2/a", "a"),
        ("0a71d059 3cee89d", "d059f 89d3c1"),
        ("s1_dapi s1_gfp s2_dapi s2_gfp", "s1 s2"),
        ("s1 s2", "s1_cells s1_nuclei s2_cells s2_nuclei"),
    ],
)
def test_names_that_are_only_alike_do_not_pair(tmp_path, images, labels):
    with pytest.raises(lt.BadInput, match=r"No file in|fits both"):
        paired(tmp_path, *([f"{name}.tif" for name in side.split()] for side in (images, labels)))


def test_names_that_share_only_their_end_pair_by_patterns(tmp_path):
    paired(tmp_path, ["Ctrl_1.tif", "Ctrl_2.tif"], ["drug_1_mask.tif", "drug_2_mask.tif"])
    with pytest.raises(lt.BadInput, match=r'different samples.*Ctrl\*" ".*drug\*"'):
        pair(tmp_path / "i", tmp_path / "l").checked()
    assert len(pair(tmp_path / "i/Ctrl*", tmp_path / "l/drug*").checked().matched) == 2


def test_numbers_from_0_do_not_pair_with_numbers_from_1(tmp_path):
    paired(tmp_path, [f"t{n}.tif" for n in range(4)], [f"t{n + 1}_mask.tif" for n in range(4)])
    with pytest.raises(lt.BadInput, match="off by one"):
        pair(tmp_path / "i", tmp_path / "l").checked()
    (tmp_path / "l/t4_mask.tif").unlink()
    assert len(pair(tmp_path / "i", tmp_path / "l").checked().matched) == 3


def test_leftovers_are_not_forced_into_pairs(tmp_path):
    images = "a.tif", "b.tif", "ctrl_1.tif", "ctrl_2.tif"
    labels = "a.tif", "b_2.tif", "drug_1.tif", "drug_2.tif"
    assert paired(tmp_path, images, labels) == {"a.tif": "a.tif"}


@pytest.mark.parametrize(
    ("images", "labels", "expected"),
    [
        (
            "a_z{}.tif b_z{}.tif",
            "a.tif b_mask.tif",
            {"a_z*.tif": "a.tif", "b_z*.tif": "b_mask.tif"},
        ),
        ("a/{}.png b/im{}.png", "a.tif b.tif", {"a/*.png": "a.tif", "b/im*.png": "b.tif"}),
        ("c_1_000{}.png c_2_000{}.png", "c_1.png", {"c_1_*.png": "c_1.png"}),
        ("a_z{}_ch0.tif", "a_ch0_drawn.tif", {"a_z*_ch0.tif": "a_ch0_drawn.tif"}),
        ("a.tif", "a_{}.png", {"a.tif": "a_*.png"}),
        ("z{}.tif", "labels.tif", {"z*.tif": "labels.tif"}),
    ],
)
def test_numbered_files_pair_with_one_file(tmp_path, images, labels, expected):
    sides = ({x.format(n) for x in side.split() for n in range(3)} for side in (images, labels))
    assert paired(tmp_path, *sides) == expected


def test_subfolders_hold_images_unless_they_hold_something_else(tmp_path):
    images = "a.tif", "day2/c.tif", "label-free/d.tif", "roi1/e.tif"
    others = "masks/a.tif", "01_GT/TRA/a.tif", "run/images/a.tif", "run/checkpoints/x", "x.oib"
    tree(tmp_path, *images, *others, "run/run.json", ".cache/a.tif", "Thumbs.db", "out/b/notes")
    write_tiff(tmp_path / "out/b/a.tif", [(Stack.of(np.eye(4), 2), np.eye(4, dtype="u1"))])
    (tmp_path / "day2/again").symlink_to(tmp_path)
    assert find_images(tmp_path) == [tmp_path / name for name in images]
    notes = " ".join(list_images(tmp_path).notes())
    assert all(name in notes for name in ("masks", "01_GT", "run", "x.oib", "out/b/a.tif"))
    assert not any(name in notes for name in (".cache", "Thumbs"))
    assert find_images(tmp_path / "out") == [tmp_path / "out/b/a.tif"]


def test_labels_may_lie_inside_the_folder_of_images(tmp_path):
    tree(tmp_path, "a.tif", "b/c.tif", "drawn/a.tif", "drawn/b/c.tif")
    pairs = pair(tmp_path, tmp_path / "drawn")
    assert (len(pairs.matched), pairs.unlabelled, pairs.notes) == (2, [], [])


def test_the_first_release_saw_only_plain_names(tmp_path):
    images = tree(tmp_path / "i", "a.tif", "b.tif", "day2/c.tif")
    labels = tree(tmp_path / "l", "a_mask.tif", "b_drawn.tif", "day2/c.tif")
    assert len(pair(images, labels).matched) == 3
    assert names(pair_as_version_1(images, labels)) == {"a.tif": "a_mask.tif"}
    with pytest.raises(lt.BadInput, match="Put them back"):
        pair_as_version_1(images, images)
    tree(images, "b_mask.png", "a_truth.tif", "b.czi")
    assert names(pair_as_version_1(images, images)) == {"b.tif": "b_mask.png"}


@pytest.mark.parametrize(
    ("expected", "others"),
    [
        ({"a2.tif": None, "a10.tif": None}, ""),
        ({"a.tif": "a_mask.tif", "a_1.tif": None, "a_roi1.tif": None}, "gone_mask.tif"),
        ({"a.tif": "a_cp_masks.png", "b.tif": "b.zip"}, "a_rois.zip a_flows.tif a_seg.npy"),
        ({"a.tif": "a_Simple Segmentation.tif"}, "a_Probabilities.tif"),
        ({"label_free_1.tif": "label_free_1_mask.tif", "label_free_2.tif": None}, ""),
        ({"images/a.tif": "masks/a.png", "images/b.tif": "masks/b.png"}, "scribbles/a.png"),
        ({"imagesTr/c_1_0000.png": "labelsTr/c_1.png", "imagesTs/c_2_0000.png": None}, ""),
        (
            {"01/t000.tif": None, "01/t001.tif": "01_GT/SEG/man_seg001.tif", "02/t001.tif": None},
            "01_GT/TRA/man_track000.tif 01_GT/TRA/man_track001.tif 01_ST/SEG/man_seg000.tif",
        ),
        ({"s1/image.tif": "s1/mask.tif", "s2/image.tif": "s2/mask.tif"}, ""),
        ({"test/images/a.tif": "test/masks/a.tif", "train/images/a.tif": "train/gt/a.tif"}, ""),
    ],
)
def test_one_folder_is_a_dataset(tmp_path, expected, others):
    root = tree(tmp_path / "data", *expected, *filter(None, expected.values()), *others.split())
    images, labels, _ = find_dataset(root)
    assert images == [root / name for name in expected]
    assert labels == {root / a: root / b for a, b in expected.items() if b}


def test_a_folder_of_images_finds_the_labels_beside_it(tmp_path):
    tree(tmp_path, "images/a.tif", "masks/a.tif", "other/a.tif")
    assert list(find_dataset(tmp_path / "images")[1].values()) == [tmp_path / "masks/a.tif"]
    assert find_dataset(tmp_path / "other")[1] == {}


@pytest.mark.parametrize(
    ("image", "label", "shift", "doubt"),
    [
        ("img_{}", "mask_{}", 1, "off by one"),
        ("img_{}_ch1", "mask_{}_ch1", 1, "off by one"),
        ("control_{}", "drug_{}", 0, "different samples"),
        ("input_{}", "target_{}", 0, ""),
        ("X_{}", "Y_{}", 0, ""),
        ("frame_{}", "annot_{}", 0, ""),
    ],
)
def test_the_commands_and_a_project_have_the_same_doubts(image, label, shift, doubt, tmp_path):
    for folder, name, first in (("images", image, 0), ("masks", label, shift)):
        (tmp_path / folder).mkdir()
        for number in range(first, first + 4):
            (tmp_path / folder / f"{name.format(number)}.png").touch()
    _, labels, in_project = find_dataset(tmp_path)
    assert len(labels) == (0 if doubt else 4)
    for found in (in_project, pair(tmp_path / "images", tmp_path / "masks").doubt):
        assert doubt in str(found) if doubt else found is None


def write_result(path, release="this", dtype="u1"):
    path.parent.mkdir(exist_ok=True)
    said = Prediction("objects") if release == "this" else None
    write_tiff(path, [(Stack.of(np.eye(4), 2), np.eye(4, dtype=dtype))], prediction=said)
    if release == "first":  # it wrote no checksum
        path.write_bytes(path.read_bytes()[: -len(BLANK_CHECKSUM)])
    return path


@pytest.mark.parametrize("release", ["this", "second", "first"])
@pytest.mark.parametrize(
    "place", ["labels/a.tif", "images/labels/a.tif", "images/out/a.tif", "images/a_mask.tiff"]
)
def test_a_result_is_found_neither_as_labels_nor_as_an_image(tmp_path, place, release):
    images = tree(tmp_path / "images", "a.tif", "b.tif")
    result = write_result(tmp_path / place, release)
    write_result(images / "c.tif", release)
    for folder in (images, tmp_path):
        assert find_dataset(folder) == ([images / "a.tif", images / "b.tif"], {}, None)
    assert pair(images, result.parent).matched[0] == (images / "a.tif", result)  # named by the user


@pytest.mark.parametrize("ending", ["labels", "pred"])
def test_an_image_with_its_result_beside_it_in_a_subfolder_stays_an_image(tmp_path, ending):
    tree(tmp_path, "s1/img.tif", "s2/img.tif")
    write_result(tmp_path / f"s1/img_{ending}.tif")
    images = [tmp_path / "s1/img.tif", tmp_path / "s2/img.tif"]
    assert (find_dataset(tmp_path)[0], find_images(tmp_path)) == (images, images)


@pytest.mark.parametrize("place", ["labels", "images/labels"])
def test_a_result_that_is_edited_becomes_the_users_own(tmp_path, place):
    images = tree(tmp_path / "images", "a.tif", "b.tif", "c.tif")
    a, b, _ = (write_result(tmp_path / place / f"{name}.tif") for name in "abc")
    assert find_dataset(images)[1] == {}
    with tifffile.TiffFile(a) as file:
        software = file.pages.first.software
    tifffile.imwrite(a, np.ones((4, 4), "u1"), software=software)
    tifffile.imwrite(b, np.ones((4, 4), "u1"))
    assert find_dataset(images)[1] == {images / "a.tif": a, images / "b.tif": b}


def test_exported_outlines_are_no_labels_but_denoised_files_are_images(tmp_path):
    image = write_result(tmp_path / "a.tif", "second", "f4")
    with writing_output(tmp_path / "a.zip", listed=True) as partial:
        partial.write_bytes(b"outlines")
    assert find_dataset(tmp_path) == ([image], {}, None)


def test_a_second_scan_reads_no_result_again(tmp_path, monkeypatch):
    write_result(tmp_path / "labels/a.tif")
    first = find_dataset(tree(tmp_path / "images", "a.tif"))
    monkeypatch.delattr(outputs, "_checksum")
    assert find_dataset(tmp_path / "images") == first


def test_a_label_file_that_fits_two_images_goes_to_neither(tmp_path):
    for name in ("a.png", "a.tif", "a_mask.tif"):
        (tmp_path / name).write_bytes(b"pixels")
    images, labels, doubt = find_dataset(tmp_path)
    assert (len(images), labels, "have the same name" in str(doubt)) == (2, {}, True)


@pytest.mark.parametrize(
    "samples", [("Dox+", "Dox-"), ("CD4+", "CD4-"), ("0.5uM", "0.05uM"), ("1,5h", "1,05h")]
)
def test_signs_and_doses_tell_samples_apart(tmp_path, samples):
    expected = {f"img_{name}.tif": f"mask_{name}.tif" for name in ("wt", *samples)}
    images = folder_of(tmp_path / "i", *expected)
    labels = folder_of(tmp_path / "l", *expected.values())
    assert names(pair(images, labels)) == expected
    (images / f"img_{samples[0]}.tif").unlink()
    (labels / f"mask_{samples[1]}.tif").unlink()
    assert names(pair(images, labels)) == {"img_wt.tif": "mask_wt.tif"}


@pytest.mark.parametrize(
    ("image", "labels"),
    [
        ("2024.01.05_img_1", "2024-01-05_mask_001"),
        ("exp1.001", "exp1_1_mask"),
        ("DAPI+GFP_1", "DAPI_GFP_1_mask"),
    ],
)
def test_other_separators_still_pair(tmp_path, image, labels):
    pairs = pair(
        folder_of(tmp_path / "i", f"{image}.tif"), folder_of(tmp_path / "l", f"{labels}.tif")
    )
    assert len(pairs.matched) == 1


def test_a_name_with_no_sign_does_not_choose_between_two(tmp_path):
    images = folder_of(tmp_path / "i", "Dox+_1.tif", "Dox-_1.tif")
    with pytest.raises(lt.BadInput, match="the same name"):
        pair(images, folder_of(tmp_path / "l", "Dox_1_mask.tif"))
