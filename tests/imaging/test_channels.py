"""The names of channels: from each format, through each way of opening, and into results."""

import numpy as np
import pytest
import tifffile
import zarr
from microscope_files import write_czi, write_lif

from livetrain import BadInput
from livetrain._io.axes import AxisHints
from livetrain._io.channels import find_channels, real_names
from livetrain._io.opening import as_image, open_images
from livetrain._io.sequences import joined
from livetrain._io.stack import Stack
from livetrain._io.writing import write_tiff

NAMES = ("DAPI", "Alexa 488")


def noise(*shape):
    return np.random.default_rng(0).integers(1, 255, (*shape, 12, 13), np.uint8)


def names_in(path, axes=None):
    return open_images(path, AxisHints(given=axes))[0].channel_names


def write_ome(path, *names):
    metadata = {"axes": "CYX", "Channel": {"Name": list(names)}}
    tifffile.imwrite(path, noise(len(names)), ome=True, metadata=metadata)


def test_names_are_found_whatever_their_spelling_and_each_channel_once():
    assert find_channels(["alexa_488", "Cy5", " dapi"], NAMES) == [1, None, 0]
    assert find_channels(["DAPI", "", "DAPI", "DAPI"], ["", "DAPI", "CD4", "DAPI"]) == [
        1,
        0,
        3,
        None,
    ]


def test_placeholders_are_no_names():
    blank = ["Channel:0:1", "C1", "Ch2", "", None, "channel_0", "ChS1-T2", "ChA", "3", "Default"]
    assert real_names(blank) == real_names(["Red", "Green", "Blue"]) == ()
    assert real_names(["Ch1", "488", "CD3", "Cy5", "WGA"]) == ("", "488", "CD3", "Cy5", "WGA")


def test_each_series_of_an_ome_tiff_has_its_names_unless_its_channels_are_overruled(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif", ome=True) as file:
        for names in (NAMES, NAMES[::-1]):
            file.write(noise(2, 2), metadata={"axes": "ZCYX", "Channel": {"Name": list(names)}})
    assert [each.channel_names for each in open_images(path)] == [NAMES, NAMES[::-1]]
    assert (names_in(path, "TCYX"), names_in(path, "CZYX"), names_in(path, "TZYX")) == (
        NAMES,
        (),
        (),
    )


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (NAMES * 2, NAMES),
        (("DAPI\nexposure=3", "Alexa 488", "", ""), NAMES),
        (("c:1/2 z:1/2 - a", "c:2/2 z:1/2 - a", "c:1/2 z:2/2 - a", "c:2/2 z:2/2 - a"), ()),
        (("dapi.tif", "gfp.tif") * 2, ()),
        (("A01_dapi", "A01_gfp") * 2, ()),
        (("a", "b", "e", "f"), ()),
        (("title",) * 4, ()),
    ],
)
def test_imagej_labels_count_where_they_name_channels(tmp_path, labels, expected):
    metadata = {"axes": "ZCYX", "Labels": list(labels)}
    tifffile.imwrite(tmp_path / "a.tif", noise(2, 2), imagej=True, metadata=metadata)
    assert names_in(tmp_path / "a.tif") == expected


def test_labelled_slices_that_are_said_to_be_channels_have_names(tmp_path):
    metadata = {"axes": "ZYX", "Labels": list(NAMES)}
    tifffile.imwrite(path := tmp_path / "a.tif", noise(2), imagej=True, metadata=metadata)
    assert (names_in(path), names_in(path, "CYX")) == ((), NAMES)


def test_zarr_czi_and_lif_have_names(tmp_path):
    group = zarr.open_group(tmp_path / "a.zarr", mode="w")
    group["0"] = noise(2)
    group.attrs["multiscales"] = [{"axes": list("cyx"), "datasets": [{"path": "0"}]}]
    group.attrs["omero"] = {"channels": [{"label": name} for name in NAMES]}
    channels = '<Channel Name="DAPI"/><Channel Name="Ch2-T1"><Fluor>Alexa 488</Fluor></Channel>'
    write_czi(tmp_path / "a.czi", [(noise(), {"C": c}) for c in (1, 0)], channels=channels)
    scans = "".join(
        '<ATLConfocalSettingDefinition><Spectro><MultiBand Channel="1" DyeName="Leica/Cy5"/>'
        f'<MultiBand Channel="2" DyeName="Leica/{name}"/></Spectro><DetectorList>'
        '<Detector Channel="1" IsActive="0"/><Detector Channel="2" IsActive="1"/></DetectorList>'
        "</ATLConfocalSettingDefinition>"
        for name in NAMES
    )
    hardware = f"<LDM_Block_Sequential_List>{scans}</LDM_Block_Sequential_List>"
    write_lif(tmp_path / "a.lif", {"a": (noise(2), "CYX")}, hardware=hardware)
    assert [names_in(tmp_path / f"a.{suffix}") for suffix in ("zarr", "czi", "lif")] == [NAMES] * 3


def test_real_files_have_names_or_only_placeholders(real_data):
    assert names_in(real_data / "files/cluster.nd2") == ("5-FAM/pH 9.0", "FM 4-64/2% CHAPS")
    for name in ("two_scenes.czi", "tiles.lif", "tubhiswt4D_sub.zarr", "multiseries.ome.tiff"):
        assert names_in(real_data / "files" / name) == ()


def test_joined_files_keep_their_names_and_must_agree(tmp_path):
    def names(pattern, axis):
        return as_image("a", joined(tmp_path / pattern, axis), AxisHints()).channel_names

    for number, name in enumerate(NAMES):
        write_ome(tmp_path / f"a_c{number}.tif", name)
        write_ome(tmp_path / f"b_z{number}.tif", *NAMES)
    assert names("a_c*.tif", "C") == names("b_z*.tif", "Z") == NAMES
    assert names("a_c*.tif", "Z") == ()
    write_ome(tmp_path / "b_z2.tif", *NAMES[::-1])
    with pytest.raises(BadInput, match="same channels in the same order"):
        names("b_z*.tif", "Z")


@pytest.mark.parametrize("dtype", ["u1", "i2", "f8"])  # each gives another kind of TIFF
@pytest.mark.parametrize("axes", ["ZCYX", "CZYX", "ZYXC"])
@pytest.mark.parametrize("picked", [(2, 0), (2,)])
def test_a_new_image_is_written_with_its_names_and_labels_with_none(tmp_path, dtype, axes, picked):
    pixels, names = np.einsum(f"CZYX->{axes}", noise(3, 5)).astype(dtype), ("β-actin", "x", "DAPI")
    image = Stack("a", pixels, axes, picked=picked, channel_names=names)
    write_tiff(tmp_path / "new.tif", [(image, image.read())])
    write_tiff(tmp_path / "labels.tif", [(image, image.read()[0])])
    (written,) = open_images(tmp_path / "new.tif")
    np.testing.assert_array_equal(written.read(), image.read())
    assert written.channel_names == ("DAPI", "β-actin")[: len(picked)]
    assert names_in(tmp_path / "labels.tif") == ()
