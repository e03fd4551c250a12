import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import livetrain as lt
from livetrain._imaging import pair, read_example, read_image, write_tiff

PIXELS = np.random.default_rng(0).integers(0, 60_000, (4, 6, 7)).astype(np.uint16)


def last(pixels):
    return np.ascontiguousarray(np.moveaxis(pixels, 0, -1))


WRITERS = {
    "lzw.TIF": (1, lambda p: tifffile.imwrite(p, PIXELS[0], compression="lzw", byteorder=">")),
    "imagej.tif": (
        2,
        lambda p: tifffile.imwrite(p, PIXELS[:2], imagej=True, metadata={"axes": "CYX"}),
    ),
    "rgb.tif": (3, lambda p: tifffile.imwrite(p, last(PIXELS[:3]), photometric="rgb")),
    "four channels.tif": (4, lambda p: tifffile.imwrite(p, last(PIXELS), photometric="rgb")),
    "ours.tif": (3, lambda p: write_tiff(p, PIXELS[:3])),
    "grey.png": (1, lambda p: Image.fromarray(PIXELS[0]).save(p)),
    "16-bit rgba.png": (3, lambda p: p.write_bytes(imagecodecs.png_encode(last(PIXELS)))),
    "grey as rgb.png": (
        1,
        lambda p: p.write_bytes(imagecodecs.png_encode(last(PIXELS[[0, 0, 0]]))),
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_an_image_reads_as_it_was_written(tmp_path, name):
    channels, write = WRITERS[name]
    write(tmp_path / name)
    np.testing.assert_array_equal(read_image(tmp_path / name), PIXELS[:channels])


def test_palette_labels_are_their_indices_and_colour_labels_are_refused(tmp_path):
    image, labels = tmp_path / "image.tif", tmp_path / "labels.png"
    write_tiff(image, PIXELS[0])
    picture = Image.fromarray((PIXELS[0] % 3).astype(np.uint8))
    picture.putpalette([9, 9, 200, 255, 0, 0, 0, 255, 0])
    picture.save(labels)
    np.testing.assert_array_equal(read_example(image, labels).labels, PIXELS[0] % 3)
    picture.convert("RGB").save(labels)
    with pytest.raises(lt.BadInput, match=r"labels\.png has 3 channels"):
        read_example(image, labels)


def test_a_stack_and_a_truncated_file_are_refused_by_name(tmp_path):
    path = tmp_path / "stack.tif"
    tifffile.imwrite(path, PIXELS[:3], imagej=True, metadata={"axes": "ZYX"})
    with pytest.raises(lt.BadInput, match=r"stack\.tif has the axes ZYX"):
        read_image(path)
    write_tiff(path, PIXELS[0])
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(lt.BadInput, match=r"stack\.tif cannot be read"):
        read_image(path)


def folder_of(path, *names):
    path.mkdir()
    for name in names:
        (path / name).touch()
    return path


def names(pairs):
    return {image.name: labels.name for image, labels in pairs.matched}


def test_files_pair_by_name_and_never_by_order(tmp_path):
    images = folder_of(tmp_path / "i", "a.ome.tif", "B.png", "caf\u00e9.jpg", "d.tif", "._a.tif")
    labels = folder_of(tmp_path / "l", "a_mask.png", "b.TIFF", "cafe\u0301_GT.tif", "Thumbs.db")
    pairs = pair(images, labels)
    expected = {"a.ome.tif": "a_mask.png", "B.png": "b.TIFF", "caf\u00e9.jpg": "cafe\u0301_GT.tif"}
    assert (names(pairs), pairs.unlabelled) == (expected, [images / "d.tif"])
    assert names(pair(images / "d.tif", labels / "b.TIFF")) == {"d.tif": "b.TIFF"}


def test_images_and_labels_may_share_a_folder(tmp_path):
    both = folder_of(tmp_path / "both", "a.tif", "a_masks.tif", "b.tif")
    assert names(pair(both, both)) == names(pair(both / "a.tif", both)) == {"a.tif": "a_masks.tif"}


def test_two_candidates_are_refused(tmp_path):
    images, labels = (
        folder_of(tmp_path / "i", "a.tif"),
        folder_of(tmp_path / "l", "a.png", "a_seg.tif"),
    )
    with pytest.raises(lt.BadInput, match="same name"):
        pair(images, labels)
