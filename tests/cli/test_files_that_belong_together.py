"""Labels lie on the pixels that they were made on, and those keep their values and their size."""

import json
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
import tifffile
import zarr
from cell_images import read_table
from helpers import nuclei
from PIL import Image
from roifile import ImagejRoi
from skimage import morphology
from skimage.segmentation import find_boundaries

from livetrain._io.opening import open_images
from livetrain._jobs import read_data
from livetrain.recipes import RecipeConfig

MASK = np.zeros((40, 40), np.uint8)
MASK[5:10, 5:15], MASK[20:30, 30:35] = 1, 2
IMAGE = 10 + 90 * MASK
HALF_A_MICRON = {"resolution": (2, 2), "imagej": True, "metadata": {"unit": "um"}}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "il":
        Path(name).mkdir()


@pytest.fixture
def measured(livetrain):
    """Return a column of the table, or the error."""

    def run(*options, images="i", column="mean_intensity_1"):
        status, _, said = livetrain("measure", images, "l", "--out", "out", *options)
        return said if status else [float(x[column]) for x in read_table(Path("out/objects.csv"))]

    return run


def opened(name):
    return open_images(Path(name))[0]


@pytest.mark.parametrize(("saved", "page"), [("apart", 4), ("ZCYX", 7), ("CZYX", 9), ("ZSYX", 4)])
def test_a_rois_page_is_counted_as_the_file_has_its_pages(measured, saved, page):
    planes = np.stack([np.full((5, 40, 40), 10, np.uint8)] * 3)
    planes[:, 3] = [[[100]], [[50]], [[20]]]
    if saved == "apart":
        for name, own in zip(("dapi", "gfp"), planes, strict=False):
            tifffile.imwrite(f"i/a_{name}.tif", own, imagej=True, metadata={"axes": "ZYX"})
    else:
        planes = planes if "S" in saved else planes[:2]
        kind = {"photometric": "rgb", "planarconfig": "separate"} if "S" in saved else {}
        pixels = planes if saved == "CZYX" else planes.swapaxes(0, 1)
        tifffile.imwrite("i/a.tif", pixels, metadata={"axes": saved}, **kind)
    roi = ImagejRoi.frompoints([[5, 5], [15, 5], [15, 10], [5, 10]])
    roi.position = page
    roi.tofile("l/a.zip")
    assert measured(images="i/*{dapi,gfp}*" if saved == "apart" else "i") == [100]


def test_stacks_whose_numbers_differ_are_not_paired_by_their_order(measured):
    for folder, times, pixels in (("i", "0124", IMAGE), ("l", "0234", MASK)):
        for time in times:
            tifffile.imwrite(f"{folder}/a_t{time}.tif", pixels)
    assert "a_t1.tif is part of a stack" in measured("--stack")


def test_the_files_of_a_stack_have_one_pixel_size(measured):
    for time in "12":
        tifffile.imwrite(f"l/a_t{time}.tif", MASK)
    tifffile.imwrite("i/a_t1.tif", IMAGE)
    tifffile.imwrite("i/a_t2.tif", IMAGE, **HALF_A_MICRON)
    assert measured("--stack", column="area") == [12.5] * 4
    tifffile.imwrite("i/a_t1.tif", IMAGE, **HALF_A_MICRON | {"resolution": (4, 4)})
    assert "pixels of 0.25 µm and others of 0.5 µm" in measured("--stack")


def write_x_first(pixels, axes):
    with h5py.File("i/a.h5", "w") as file:
        file["raw"] = pixels.T
        file["raw"].attrs["axistags"] = json.dumps({"axes": [{"key": key} for key in axes]})


def test_bare_labels_of_an_image_with_x_first_must_fit_in_one_way(measured):
    write_x_first(IMAGE, "xy")
    tifffile.imwrite("l/a.tif", MASK.T)
    assert "its rows may be Y or X" in measured()
    assert measured("--axes", "YX") == [100, 190]
    tifffile.imwrite("l/a.tif", MASK, imagej=True)
    assert measured() == [100, 190]
    write_x_first(np.stack([IMAGE[:, :38]] * 5), "xyz")
    tifffile.imwrite("l/a.tif", np.stack([MASK[:, :38]] * 5))
    assert measured() == [100, 190]


def test_a_nifti_mask_may_have_its_images_header_but_not_another_place(measured, livetrain):
    pixels, mask = (np.stack([x] * 4).T for x in (IMAGE.astype(np.int16), MASK.astype(float)))
    nibabel.save(image := nibabel.Nifti1Image(pixels, np.eye(4)), "i/a.nii")
    nibabel.save(nibabel.Nifti1Image(mask, image.affine, image.header), "l/a.nii")
    assert nibabel.load("l/a.nii").dataobj.slope != 1
    assert measured() == [100, 190]
    assert "another place" not in "".join(livetrain("inspect", "i", "l")[1:])
    nibabel.save(nibabel.Nifti1Image(mask, np.eye(4) + 5 * np.eye(4, k=3)), "l/a.nii")
    assert "another place" in "".join(livetrain("inspect", "i", "l")[1:])


def test_a_palette_of_the_greys_in_use_is_read_as_those(measured):
    picture = Image.fromarray(MASK)
    picture.putpalette(np.repeat([10, 100, 190], 3).tolist())
    picture.save("i/a.png")
    tifffile.imwrite("l/a.tif", MASK)
    assert measured() == [100, 190]


def test_other_colour_spaces_are_converted_or_named():
    picture = Image.fromarray(rgb := np.dstack([IMAGE, IMAGE // 2, IMAGE // 3]))
    tifffile.imwrite("a.tif", np.asarray(picture.convert("CMYK")), photometric="separated")
    np.testing.assert_array_equal(opened("a.tif").pixels[:, :, :], rgb)
    picture.convert("YCbCr").save("b.tif")
    assert "colours as YCBCR" in opened("b.tif").notes[0]
    tifffile.imwrite("c.tif", IMAGE, photometric="miniswhite")
    assert "shows 0 as white" in opened("c.tif").notes[0]
    tifffile.imwrite("d.tif", MASK > 0)
    assert opened("d.tif").notes == ()


def test_a_pixel_size_is_found_wherever_the_file_states_it():
    tifffile.imwrite("a.ome.tif", IMAGE, resolution=(2e4, 2e4), resolutionunit="CENTIMETER")
    aperio = "Aperio Image Library v12\r\n40x40 (16x16) RAW|AppMag = 20|MPP = 0.5"
    tifffile.imwrite("b.svs", IMAGE, metadata=None, tile=(16, 16), description=aperio)
    with tifffile.TiffWriter("c.tif") as file:
        for _ in range(9):
            file.write(IMAGE, resolution=(2, 2), metadata={"unit": "um", "spacing": 2.0})
    found = [(x.spacing["X"], x.unit) for x in map(opened, ("a.ome.tif", "b.svs", "c.tif"))]
    assert found == [(0.00005, "cm"), (0.5, "µm"), (0.5, "µm")]
    assert opened("c.tif").spacing["Z"] == 2


def test_a_zarrs_placeholder_is_no_time_step():
    group = zarr.open_group("a.zarr", mode="w", zarr_format=2)
    group.create_array("0", data=np.stack([IMAGE] * 3))
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1.0] * 3}]}
    axes = [{"name": name} for name in "tyx"]
    group.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": [level]}]
    assert (opened("a.zarr").axes, "T" in opened("a.zarr").spacing) == ("TYX", False)


@pytest.mark.parametrize("kind", ["semantic", "instance"])
def test_strokes_are_not_taken_for_full_masks(livetrain, kind):
    image, truth = nuclei()
    lines = np.zeros(truth.shape, np.uint8)
    lines[[0, 32, 64], 10:90] = 1
    tifffile.imwrite("i/a.tif", image)
    tifffile.imwrite("l/a.tif", lines + 2 * np.uint8(morphology.skeletonize(truth > 0)))
    status, _, said = livetrain("train", "i", "l", "--task", kind, "--run", "run")
    assert (status, "--sparse" in said, "--background 0" in said) == (2, True, True)
    settings = {"kind": kind, "images": "i", "labels": "l", "sparse": False}
    assert read_data(RecipeConfig(**settings | {"sparse": True})).training
    assert read_data(RecipeConfig(**settings, background_value=0)).training
    tifffile.imwrite("i/a.tif", image + 100 * np.uint16(lines))  # faint fibres
    assert read_data(RecipeConfig(**settings)).training


def test_the_outlines_in_a_mask_are_no_strokes(livetrain):
    image, truth = nuclei(count=4)
    tifffile.imwrite("i/a.tif", image)
    tifffile.imwrite("l/a.tif", np.uint8(np.where(find_boundaries(truth), 2, truth > 0)))
    assert read_data(RecipeConfig(kind="semantic", images="i", labels="l", sparse=False)).training
