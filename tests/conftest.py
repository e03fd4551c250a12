import ctypes
import gc
import logging
import os
import shutil
import subprocess
import sys
import threading
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.modules import module as torch_module
from torch.optim import optimizer as torch_optimizer

# Also for the tests' own processes, and for software OpenGL: threads that share a core are slow.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", LP_NUM_THREADS="0")
torch.set_num_threads(1)
gc.set_threshold(50_000)  # each search for cycles walks through torch and napari
sys.setswitchinterval(0.001)  # a thread that polls would hold up each torch call of the others
BACKWARD = torch.autograd.backward
_modules_frozen = 0


def pytest_itemcollected(item):
    if item.path.parent == Path(__file__).with_name("plugin") or "real_data" in item.fixturenames:
        item.add_marker("slow")


def pytest_collection_finish(session):
    """A second copy of a module defines its torch ops anew, and frees those of the first."""
    copies = {module.__file__: module for module in {item.module for item in session.items}}
    for module in list(sys.modules.values()):
        if copies.get(getattr(module, "__dict__", {}).get("__file__"), module) is not module:
            raise pytest.UsageError(f"{module} is imported twice. Give its folder an __init__.py.")


def pytest_runtest_setup():
    """Keep what imports have made from the collector, or each search for cycles takes a second."""
    global _modules_frozen
    if len(sys.modules) > _modules_frozen + 100:
        _modules_frozen = len(sys.modules)
        gc.collect()
        gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def _own_data_folder(tmp_path_factory):
    """What is rescued or drafted stays out of the real user's data."""
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("data"))


@pytest.fixture(autouse=True)
def _without_waiting_for_the_disk(monkeypatch):
    """What a process has written is kept whether it was synced or not, also if it is killed."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture(autouse=True)
def _leaves_nothing_behind():
    """A test that leaks a worker's thread or a hook fails."""
    torch.manual_seed(0)
    yield
    if any(thread.name == "livetrain-idle" for thread in threading.enumerate()):
        gc.collect()  # that one ends with its worker
    for thread in threading.enumerate():
        if thread.name.startswith("livetrain"):
            thread.join(30)
            assert not thread.is_alive(), f"{thread.name} was left running"
    assert not torch_module._has_any_global_hook()
    assert not torch_optimizer._global_optimizer_pre_hooks
    assert not torch_optimizer._global_optimizer_post_hooks
    assert torch.autograd.backward is BACKWARD


@pytest.fixture(scope="session")
def display():
    """On Linux, a virtual screen with software OpenGL. Without one, window tests fail."""
    if sys.platform != "linux":
        yield
        return
    if not shutil.which("Xvfb"):
        pytest.fail("Window tests need Xvfb: `python3 scripts/dev.py test` sets it up.")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1400x900x24", "-nolisten", "tcp"]
    # -terminate ends the server with its last client. Ending it sooner would abort Qt.
    server = subprocess.Popen(
        [*command, "-terminate"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )
    with server.stdout:
        os.environ["DISPLAY"] = f":{server.stdout.readline().strip()}"
    os.environ["QT_QPA_PLATFORM"] = "xcb"
    ctypes.CDLL("libxcb.so.1").xcb_connect(None, None)  # a client for as long as this process
    server.returncode = 0  # it outlives this process by a moment, on purpose
    yield


@pytest.fixture(scope="session")
def qapp_args(display):
    return ["livetrain-tests"]


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets that docs/development.md describes."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("LIVETRAIN_DATA", default))
    if not (folder / "isbi2012").is_dir():
        pytest.skip("The real data is absent: set LIVETRAIN_DATA to its folder.")
    return folder


@pytest.fixture
def eventually(qtbot):
    """Run the event loop until a condition holds."""
    return lambda condition: qtbot.waitUntil(
        lambda: bool(condition()), timeout=int(os.environ.get("LIVETRAIN_PATIENCE", 90)) * 1000
    )


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    """A network that finds the objects in the images of `cell_images.write_cells`."""
    from cell_images import write_model

    return write_model(tmp_path_factory.mktemp("model") / "cells.livetrain")


@pytest.fixture(scope="session")
def _example_site(tmp_path_factory):
    from helpers import ROOT, python

    site = tmp_path_factory.mktemp("site")
    options = "--no-deps", "--no-index", "--no-build-isolation", "--target", site
    python("-m", "pip", "install", *options, ROOT / "examples/package")
    (broken := site / "broken-1.0.dist-info").mkdir()
    (broken / "METADATA").write_text("Name: broken\nVersion: 1.0\n")
    points = (f"[livetrain.{x}]\nbroken = no_such_module:X\n" for x in ("recipes", "networks"))
    (broken / "entry_points.txt").write_text("".join(points))
    return site


@pytest.fixture
def example_package(_example_site, monkeypatch):
    """Install ``examples/package``, beside one that is broken. Gives what takes them away."""
    from livetrain.recipes import list_networks, list_recipes

    def uninstall():
        sys.path[:] = (path for path in sys.path if path != str(_example_site))
        list_recipes.cache_clear()
        list_networks.cache_clear()

    uninstall()
    monkeypatch.syspath_prepend(_example_site)
    yield uninstall
    uninstall()


@pytest.fixture
def no_check_fails_silently(caplog):
    caplog.set_level(logging.DEBUG, "livetrain")
    yield
    failures = [r for r in caplog.get_records("call") if "A check has failed" in r.getMessage()]
    assert not failures, caplog.handler.format(failures[0])


@pytest.fixture
def all_steps_looked_at(monkeypatch):
    """How many steps the guard has time for depends on the machine."""
    monkeypatch.setattr("livetrain._integrity.data.monitor.Budget.is_open", True)


@pytest.fixture
def predictions(monkeypatch):
    """Each network predicts the pixels of the image. This lists its quick predictions."""
    from livetrain._io.regions import shape_of, whole
    from livetrain.segmentation._recipes.base import SegmentationRecipe

    made = []

    def predict(self, model, image, settings):
        box = settings.region or whole(image.extent)
        made.extend([box] * settings.quick)
        return nullcontext(np.uint32(image.read(box)).reshape(-1, *shape_of(box))[0])

    monkeypatch.setattr(SegmentationRecipe, "predict", predict)
    return made
