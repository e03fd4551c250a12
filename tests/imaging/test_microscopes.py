"""The formats of microscopes and of scientific programs."""

import gzip
import json
import shutil

import h5py
import mrcfile
import nibabel
import numpy as np
import pytest
import tifffile
from helpers import python
from microscope_files import (
    ome_xml,
    write_czi,
    write_lif,
    write_lsm,
    write_micromanager,
    write_nd2,
)

import livetrain as lt
from livetrain._io.axes import AxisHints
from livetrain._io.formats import tiff
from livetrain._io.formats.ome_xml import file_sets
from livetrain._io.opening import image_name_of, open_images, suffix_of


def noise(*shape, dtype=np.uint16):
    return np.random.default_rng(0).integers(1, np.iinfo(dtype).max, shape).astype(dtype)


def check(path, series, axes, spacing=None, unit="µm", **hints):
    """Compare each series, whole and in part, and return the first."""
    stacks = open_images(path, AxisHints(**hints))
    for stack, pixels in zip(stacks, series, strict=True):
        assert (stack.axes, stack.pixels.dtype) == (axes, pixels.dtype)
        expected = np.einsum(f"{axes}->{'C' * ('C' in axes)}{stack.order}", pixels)
        expected = expected.reshape(-1, *stack.extent)
        box = tuple(slice(n // 2, n - (n > 2)) for n in stack.extent)
        np.testing.assert_array_equal(stack.read(), expected)
        np.testing.assert_array_equal(stack.read(box), expected[:, *box])
        if spacing is not None:
            assert (stack.spacing, stack.unit) == (pytest.approx(spacing), unit)
    return stacks[0]


@pytest.mark.parametrize("compression", [0, 2, 4, 5, 6])
def test_each_scene_of_a_czi_is_a_series(tmp_path, compression):
    path, pixels = tmp_path / "a.czi", noise(2, 3, 2, 16, 17)
    blocks = [
        (pixels[s, z, c], {"X": 900 * s - 50, "C": c, "Z": z + 4, "S": s})
        for s, z, c in np.ndindex(2, 3, 2)
    ]
    metres = {"X": 1e-7, "Y": 1e-7, "Z": 2e-6}.items()
    write_czi(path, blocks[::-1], compression=compression, metres=metres)
    check(path, pixels, "ZCYX", {"Z": 2, "Y": 0.1, "X": 0.1})
    colours = noise(16, 17, 3, dtype=np.uint8)
    write_czi(path, [(colours, {})], compression=compression)
    check(path, [colours], "YXC", {}, None)


def test_the_tiles_of_a_czi_are_joined_without_its_pyramid(tmp_path):
    left, right = noise(2, 6, 8)
    blocks = [(right, {"X": 5, "Y": 2, "M": 1}), (left, {"M": 0}), (left, {"zoom": 2})]
    write_czi(tmp_path / "a.czi", blocks)
    joined = np.zeros((8, 13), np.uint16)
    joined[:6, :8], joined[2:, 5:] = left, right
    check(tmp_path / "a.czi", [joined], "YX")


@pytest.mark.parametrize("is_compressed", [False, True])
def test_each_position_of_an_nd2_is_a_series(tmp_path, is_compressed):
    path, pixels = tmp_path / "a.nd2", noise(3, 2, 4, 2, 5, 6)
    write_nd2(path, pixels, "TPZ", is_compressed=is_compressed)
    check(path, pixels.swapaxes(0, 1), "TZCYX", {"T": 30, "Z": 2, "Y": 0.25, "X": 0.25})
    colours = noise(3, 5, 8, dtype=np.uint8)
    write_nd2(path, colours, "", is_colour=True, is_compressed=is_compressed)
    check(path, [np.moveaxis(colours, 0, -1)], "YXC", {"Y": 0.25, "X": 0.25})


def test_an_nd2_that_was_stopped_early_comes_with_a_note(tmp_path):
    write_nd2(tmp_path / "a.nd2", pixels := noise(4, 1, 5, 6), "T", taken=3)
    pixels[3] = 0
    assert "stopped" in check(tmp_path / "a.nd2", [pixels[:, 0]], "TYX").notes[0]


def test_an_nd2_with_unknown_metadata_is_read_with_a_note(tmp_path):
    path, pixels = tmp_path / "a.nd2", noise(1, 5, 6)
    write_nd2(path, pixels, "")
    known, unknown = (name.encode("utf-16-le") for name in ("dCalibration", "dCalibrating"))
    path.write_bytes(path.read_bytes().replace(known, unknown))
    assert "sizes are in pixels" in check(path, pixels, "YX", {}, None).notes[0]


def test_each_image_and_tile_of_a_lif_is_a_series(tmp_path):
    path, tiles, other = tmp_path / "a.lif", noise(2, 3, 4, 2, 5, 6), noise(2, 3, 2, 7, 8)
    images = {"tiles": (tiles, "MTZCYX"), "line": (other[0, 0, 0], "TX"), "b": (other, "TZCYX")}
    write_lif(path, images | {"stopped": (other, "TZCYX")}, cut=["stopped"])
    first = check(path, [*tiles, other], "TZCYX", {"T": 3, "Z": 0.5, "Y": 0.5, "X": 0.5})
    assert first.notes[0].endswith("left out: line, stopped.")
    write_lif(path, {"photo": (colours := noise(5, 8, 3, dtype=np.uint8), "YXS")})
    check(path, [colours], "YXC")
    write_lif(path, {"line": images["line"]})
    with pytest.raises(lt.BadInput, match="only line scans"):
        open_images(path)


@pytest.mark.parametrize("positions", [1, 2])
@pytest.mark.parametrize("by_window", [False, True])
def test_an_lsm_is_calibrated_and_has_no_thumbnail(tmp_path, monkeypatch, positions, by_window):
    if by_window:
        monkeypatch.setattr(tiff, "READ_WHOLE_BYTES", 0)
    write_lsm(tmp_path / "a.lsm", pixels := noise(positions, 4, 3, 9, 10))
    check(tmp_path / "a.lsm", pixels, "ZCYX", {"Z": 1.5, "Y": 0.2, "X": 0.2})


@pytest.mark.parametrize("with_xml", [True, False])
def test_each_position_from_micromanager_is_a_series(tmp_path, with_xml):
    path = tmp_path / "a_MMStack.ome.tif"
    write_micromanager(path, pixels := noise(2, 3, 9, 10), with_xml=with_xml)
    stack = check(path, pixels, "ZYX")
    assert (stack.spacing["X"], stack.unit) == (pytest.approx(0.65), "µm")
    check(path.rename(tmp_path / "renamed.tif"), pixels, "ZYX")


@pytest.mark.parametrize("xml_in", ["each", "0.ome.tif", "a.companion.ome"])
def test_the_files_of_an_ome_set_are_one_stack(tmp_path, xml_in):
    pixels, files = noise(3, 6, 7), [tmp_path / f"{z}.ome.tif" for z in range(3)]
    planes = [[(file.name, 0) for file in files]]
    (tmp_path / "a.companion.ome").write_text(ome_xml(pixels.shape, planes, "companion"))
    for file, plane in zip(files, pixels, strict=True):
        xml = ome_xml(pixels.shape, planes, file.name)
        if xml_in not in ("each", file.name):
            xml = f'{xml.split("<Image")[0]}<BinaryOnly MetadataFile="{xml_in}"/></OME>'
        tifffile.imwrite(file, plane, description=xml, metadata=None)
    tifffile.imwrite(tmp_path / "other.ome.tif", pixels[0])
    assert file_sets(sorted(tmp_path.glob("*.tif"), reverse=True)) == [files]
    for file in files:
        check(file, [pixels], "ZYX", {"Y": 0.65, "X": 0.65})
    files[2].unlink()
    with pytest.raises(lt.BadInput, match=r"2\.ome\.tif.* same folder"):
        open_images(files[0])


def test_hdf5_has_the_axes_and_sizes_that_ilastik_and_fiji_write(tmp_path):
    path, pixels = tmp_path / "a.h5", noise(5, 6, 7, 2)
    with h5py.File(path, "w") as file:
        tagged = file.create_dataset("exported_data", data=pixels.astype(">u2"), compression="gzip")
        tagged.attrs["axistags"] = json.dumps({"axes": [{"key": key} for key in "xyzc"]})
        file["volumes/raw"], file["volumes/times"] = pixels[..., 0], np.arange(5)
        file["volumes/raw"].attrs["element_size_um"] = [2, 0.5, 0.5]
    assert "exported_data is read" in check(path, [pixels], "XYZC", {}, None).notes[0]
    for inner in ("volumes/raw", "volumes"):
        check(path / inner, [pixels[..., 0]], "ZYX", {"Z": 2, "Y": 0.5, "X": 0.5})
    assert (image_name_of(path / "volumes/raw"), suffix_of(path / "volumes/raw")) == ("a", ".h5")
    with pytest.raises(lt.BadInput, match=r"no image named row.*volumes/raw \(5 x 6 x 7\)"):
        open_images(path / "row")


def test_hdf5_with_several_images_says_how_to_name_one(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["label"], file["raw"] = pixels = noise(2, 6, 7)
    with pytest.raises(lt.BadInput, match=r"several images: raw .* label .*a\.h5.raw"):
        open_images(tmp_path / "a.h5")
    check(tmp_path / "a.h5/raw", pixels[1:], "YX")


@pytest.mark.parametrize("name", ["a.nii", "a.NII.GZ"])
def test_nifti_has_x_last_and_its_values_scaled(tmp_path, name):
    path, pixels = tmp_path / name, noise(4, 5, 6, dtype=np.int16)
    image = nibabel.Nifti1Image(pixels.T, np.diag([-0.5, 0.5, 3, 1]))
    image.header.set_xyzt_units("mm")
    nibabel.save(image, path)
    check(path, [pixels], "ZYX", {"Z": 3, "Y": 0.5, "X": 0.5}, "mm")
    image.header.set_slope_inter(2, -1024)
    nibabel.save(image, path)
    check(path, [np.float32(pixels) * 2 - 1024], "ZYX")
    assert image_name_of(path) == "a"


def test_the_fourth_axis_of_nifti_is_channels_if_the_labels_lack_it(tmp_path):
    path, pixels = tmp_path / "a.nii", noise(2, 4, 5, 6)
    nibabel.save(nibabel.Nifti2Image(pixels.T, np.eye(4)), path)
    check(path, [pixels], "TZYX", {}, None)
    check(path, [pixels], "TZYX", labels_shape=pixels.shape)
    assert "as channels" in check(path, [pixels], "CZYX", labels_shape=(4, 5, 6)).notes[0]
    check(path, [pixels], "CZYX", likely="CZYX")


def test_mrc_is_a_volume_or_a_stack_as_its_header_says(tmp_path):
    path, pixels = tmp_path / "a.mrc", noise(42, 2, 112, dtype=np.int16)  # starts as a LIF does
    mrcfile.write(path, pixels, voxel_size=(5, 5, 20))
    check(path, [pixels], "ZYX", {"Z": 2, "Y": 0.5, "X": 0.5}, "nm")
    (tmp_path / "a.map.gz").write_bytes(gzip.compress(path.read_bytes()))
    check(tmp_path / "a.map.gz", [pixels], "ZYX")
    with mrcfile.open(path, "r+") as file:
        file.set_image_stack()
        file.voxel_size = 1
    assert "axes=ZYX" in check(path, [pixels], "TYX", {}, None).notes[0]
    check(path, [pixels], "ZYX", given="ZYX")


def test_bytes_in_mrc_are_unsigned_where_their_range_says_so(tmp_path):
    pixels = noise(5, 6, dtype=np.uint8)
    mrcfile.write(tmp_path / "a.mrc", pixels.view(np.int8))
    check(tmp_path / "a.mrc", [pixels.view(np.int8)], "YX")
    with mrcfile.open(tmp_path / "a.mrc", "r+") as file:
        file.header.dmin, file.header.dmax = 0, 255
    check(tmp_path / "a.mrc", [pixels], "YX")


def _write_hdf5(path, pixels):
    with h5py.File(path, "w") as file:
        file["a"] = pixels


WRITERS = {
    "a.czi": lambda path, p: write_czi(path, [(plane, {"Z": z}) for z, plane in enumerate(p)]),
    "a.nd2": lambda path, p: write_nd2(path, p[:, None], "Z"),
    "a.lif": lambda path, p: write_lif(path, {"a": (p, "ZYX")}),
    "a.h5": _write_hdf5,
    "a.nii": lambda path, p: nibabel.save(nibabel.Nifti1Image(p.T, np.eye(4)), path),
    "a.nii.gz": lambda path, p: nibabel.save(nibabel.Nifti1Image(p.T, np.eye(4)), path),
    "a.mrc": mrcfile.write,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_was_cut_is_refused_or_whole(tmp_path, name):
    path, pixels = tmp_path / name, noise(9, 10, 11)
    WRITERS[name](path, pixels)
    check(path, [pixels], "ZYX")
    content, refusals = path.read_bytes(), []
    for length in np.linspace(0, len(content) - 1, 12, dtype=int):
        path.write_bytes(content[:length])
        try:
            check(path, [pixels], "ZYX")
        except lt.BadInput as error:
            refusals.append(str(error))
    assert len(refusals) > 8
    assert all(name in refusal for refusal in refusals)


@pytest.mark.parametrize("name", ["a.czi", "a.nd2", "a.lif", "a.h5"])
def test_a_file_is_read_by_its_content_whatever_its_name(tmp_path, name):
    WRITERS[name](tmp_path / name, pixels := noise(9, 10, 11))
    check(shutil.move(tmp_path / name, tmp_path / "a.tif"), [pixels], "ZYX")


def test_a_reader_is_imported_only_for_its_files():
    code = "import sys, livetrain._datasets.datasets; print(*sys.modules)"
    readers = {"czifile", "h5py", "liffile", "mrcfile", "nd2", "nibabel", "zarr"}
    imported = set(python("-c", code).stdout.split())
    assert "livetrain._io.formats.czi" in imported
    assert not readers & imported


@pytest.mark.parametrize(
    ("name", "series", "axes", "shape", "width", "total"),
    [
        ("two_scenes.czi", 2, "ZYX", (2, 251, 251), "0.195644 µm", 3256040890),
        ("cluster.nd2", 1, "TZCYX", (3, 10, 2, 31, 38), "0.167809 µm", 4832891),
        ("tiles.lif", 4, "TZCYX", (2, 3, 2, 64, 64), "3.96825 µm", 12632064),
        ("ovule.h5/raw", 1, "ZYX", (32, 128, 128), "0.15 µm", 62957120),
        ("anatomical.nii", 1, "ZYX", (25, 41, 33), "2 mm", 284166082),
        ("EMD-3197.map", 1, "ZYX", (20, 20, 20), "1.14 nm", 6268),
    ],
)
def test_real_files(real_data, name, series, axes, shape, width, total):
    stacks = open_images(real_data / "files" / name)
    found = [(s.axes, s.pixels.shape, f"{s.spacing['X']:g} {s.unit}") for s in stacks]
    assert found == [(axes, shape, width)] * series
    assert int(sum(stack.read().sum(dtype=float) for stack in stacks)) == total
