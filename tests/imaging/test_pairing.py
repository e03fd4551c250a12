import pytest

import livetrain as lt
from livetrain._imaging.pairing import pair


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


def test_two_candidates_are_refused(tmp_path):
    images = folder_of(tmp_path / "i", "a.tif")
    with pytest.raises(lt.BadInput, match="same name"):
        pair(images, folder_of(tmp_path / "l", "a.png", "a_seg.tif"))
