"""Absurd sizes and settings get a refusal, under caps on memory and time."""

import json
import shutil
import sys

import numpy as np
import pytest
import tifffile
import torch
import zarr
from helpers import ROOT
from shortcuts import run_forked

import livetrain as lt
from livetrain.segmentation import Classes, predict
from livetrain.segmentation._inference import tiles
from livetrain.segmentation._networks.config import ModelConfig

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's caps on memory")

CAPS = """
        import resource
        resource.setrlimit(resource.RLIMIT_DATA, (2000 << 20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (100, 100))
"""


def write_ome(path, planes=1, annotation="", **sizes):
    sizes = {"X": 8, "Y": 8, "Z": 1, "C": 1, "T": 1} | sizes
    declared = " ".join(f'Size{axis}="{size}"' for axis, size in sizes.items())
    xml = (
        '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">'
        f'<Image ID="Image:0"><Pixels DimensionOrder="XYZCT" Type="uint8" {declared}>'
        f'<TiffData IFD="0" PlaneCount="{planes}"/></Pixels></Image>{annotation}</OME>'
    )
    tifffile.imwrite(path, np.zeros((8, 8), "u1"), description=xml, metadata=None)


@linux
def test_small_files_that_declare_absurd_sizes_are_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "in").mkdir()
    write_ome(folder / "frames.tif", Z=30_000, T=30_000)
    write_ome(folder / "wide.tif", X=10**6, Y=10**6)
    write_ome(folder / "count.tif", planes=10**9)
    modulo = '<XMLAnnotation ID="a" Namespace="modulo"><Value><Modulo>{}</Modulo></Value>'
    modulo = modulo.format('<ModuloAlongZ Start="0" End="1e9"/>') + "</XMLAnnotation>"
    annotation = f"<StructuredAnnotations>{modulo}</StructuredAnnotations>"
    write_ome(folder / "modulo.tif", annotation=annotation)
    zarr.create_array(folder / "crumbs.zarr", shape=(2000, 2000), chunks=(1, 1), dtype="u1")
    options = {"chunks": (1, 512, 512), "dtype": "u1", "dimension_names": list("cyx")}
    zarr.create_array(folder / "channels.zarr", shape=(4000, 2000, 2000), **options)
    zarr.create_array(folder / "vast.zarr", shape=(1, 10**9, 10**9), **options)
    limited = [path.name for path in folder.iterdir()]
    for name, text in {
        "imagej.tif": "ImageJ=1.11a\nimages=900000000\nslices=30000\nframes=30000\n",
        "shaped.tif": '{"shape": [30000, 30000, 8, 8]}',
        "truncated.tif": '{"shape": [30000, 30000, 8, 8], "truncated": true}',
    }.items():
        tifffile.imwrite(folder / name, np.zeros((8, 8), "u1"), description=text, metadata=None)
    printed = run_forked(f"{CAPS}        sys.exit(command('inspect', 'in'))", status=2)
    assert "memory" not in printed.lower()
    lines = printed.splitlines()
    assert [name for name in limited if not any(name in x and "limit" in x for x in lines)] == []


@linux
def test_calibration_trains_up_to_its_limits_and_is_refused_beyond(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    volume = np.zeros((8, 32, 32), "u1")
    volume[2:6, 8:20, 8:20] = 1
    spacings = [1e-300, 1e-6, 1 / 16, 10_000, 1e9, 1e300]
    for number, spacing in enumerate(spacings):
        metadata = {"axes": "ZYX", "spacing": spacing, "unit": "um"}
        options = {"imagej": True, "resolution": (1, 1), "metadata": metadata}
        tifffile.imwrite(tmp_path / f"{number}.tif", volume, **options)
    program = f"""{CAPS}
        for n in range({len(spacings)}):
            train = f"train {{n}}.tif {{n}}.tif --run {{n}} --epochs 1 --task instance"
            for line in (train, f"predict {{n}} {{n}}.tif --out out"):
                with short_epochs(1):
                    print(command(*line.split()), end="", file=open("codes", "a"))
    """
    assert run_forked(program).count("limits are 0.0625 and 10,000") == 4
    assert (tmp_path / "codes").read_text() == "222200002222"


@pytest.mark.slow
@linux
def test_256_classes_are_predicted_in_under_2_gb():
    program = f"""{CAPS}
        import numpy as np
        from livetrain._io.stack import Stack
        from livetrain.recipes import PredictSettings
        from livetrain.segmentation import Classes
        from livetrain.segmentation._networks.config import ModelConfig
        for size, shape, tile in (  # one whole tile, with its margins, takes the most
            ("large", (1100, 600), np.s_[512:1024, 0:512]),
            ("small", (50, 110, 100), np.s_[0:48, 0:96, 0:96]),
        ):
            config = ModelConfig(channels=1, ndim=len(shape), size=size)
            model = Classes(False).build(config, list(range(256))).eval()
            image = Stack.of(np.zeros(shape, "u1"), len(shape))
            with Classes(False).predict(model, image, PredictSettings(region=tile)) as labels:
                assert labels.shape == np.zeros(shape)[tile].shape
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
    """
    assert int(run_forked(program)) < 2000


@pytest.mark.parametrize(
    ("config", "shape", "tile"),
    [
        (ModelConfig(channels=1), (150, 131), (70, 90)),
        (ModelConfig(channels=1, ndim=3, anisotropy=5), (21, 50, 37), (20, 36, 36)),
        (ModelConfig(channels=1, ndim=3, anisotropy=0.3), (61, 20, 23), (44, 28, 28)),
    ],
)
def test_many_maps_made_in_parts_give_the_same_labels(monkeypatch, config, shape, tile):
    model = Classes(False).build(config, list(range(40))).eval()
    torch.nn.init.normal_(model.average.head)
    image = np.random.default_rng(0).normal(size=shape)
    monkeypatch.setitem(tiles.TILE, config.ndim, tile)
    in_parts = predict(model, image)
    monkeypatch.setattr(tiles, "_FEW_MAPS", 40)
    assert len(np.unique(in_parts)) > 1
    np.testing.assert_array_equal(in_parts, predict(model, image))


@pytest.mark.parametrize("change", [{"channels": 10**9}, {"binning": 10**6}, {"size": None}])
def test_weights_with_absurd_settings_are_refused(change):
    weights = Classes(False).build(ModelConfig(channels=1), [0, 1]).state_dict()
    weights["_extra_state"] |= change
    with pytest.raises(lt.BadInput, match="do not fit"):
        Classes(False).load_model(weights)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda s: s.pop("epochs"), "settings.epochs is missing"),
        (lambda s: s["recipe"].pop("channels"), "settings.recipe.channels is missing"),
        (lambda s: s["recipe"].update(images=None), "settings.recipe.images is null"),
        (lambda s: s["recipe"].update(threads=10**9), "less than or equal to 1024"),
        (lambda s: s["recipe"].update(kind="instance"), "they are of the semantic task"),
        (lambda s: s["dock"][0].update(shape=[10**9] * 2), "settings.dock[0].shape"),
    ],
)
def test_a_bad_setting_is_named(livetrain, tmp_path, edit, cause):
    file = shutil.copytree(ROOT / "tests/runs/format-1/dock", tmp_path / "run") / "run.json"
    edit((manifest := json.loads(file.read_text()))["settings"])
    file.write_text(json.dumps(manifest))
    status, _, notes = livetrain("resume", file.parent)
    assert (status, cause in notes) == (2, True), notes


@pytest.mark.slow
@linux
def test_the_short_form_of_the_fuzzer():
    fuzzer = str(ROOT / "scripts/fuzz_runs.py")
    assert "40 of 40" in run_forked(f"run_as_main({fuzzer!r}, '--cases', 40)")
