from contextlib import nullcontext

import numpy as np
import platformdirs
import pytest
from cell_images import write_cells
from dock_user import User
from shortcuts import short_epochs

from livetrain._io.regions import shape_of, whole
from livetrain._project.images import folder as folder_module
from livetrain.segmentation._recipes.base import SegmentationRecipe


@pytest.fixture
def new_user(tmp_path, monkeypatch):
    """Opens another window. All write only under ``tmp_path``, and hardly train."""
    monkeypatch.setattr(platformdirs, "user_data_path", lambda name, **_: tmp_path / name)
    monkeypatch.setattr(folder_module, "_SCAN_SECONDS", 0.1)
    everyone = []
    with short_epochs(2):
        yield lambda: User(everyone)
    for user in list(everyone):
        user.close()


@pytest.fixture
def user(new_user):
    return new_user()


@pytest.fixture
def folder(tmp_path):
    return tmp_path.resolve() / "my cells"


@pytest.fixture
def masks(folder):
    """Fills ``folder`` with three images."""
    return write_cells(folder)


@pytest.fixture
def predictions(monkeypatch):
    """Each network predicts the pixels of the image. This lists its quick predictions."""
    made = []

    def predict(self, model, image, settings):
        box = settings.region or whole(image.extent)
        made.extend([box] * settings.quick)
        return nullcontext(np.uint32(image.read(box)).reshape(shape_of(box)))

    monkeypatch.setattr(SegmentationRecipe, "predict", predict)
    return made
