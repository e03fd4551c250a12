"""A class that the user has painted keeps its meaning, whatever model or run is opened."""

import numpy as np
import pytest
import tifffile

from livetrain._io.classes import LabelClass
from livetrain._jobs import TrainedModel
from livetrain.recipes import RecipeConfig
from livetrain.segmentation import Example, make_task


@pytest.fixture
def load(user, tmp_path):
    """Loads a model with these classes."""

    def load(*names):
        example = Example.of(np.eye(32, dtype="f4"), np.uint8(1 + np.eye(32)))
        network = make_task([example], kind="semantic", sparse=True).model
        config = RecipeConfig(kind="semantic", sparse=True, images="", labels="", ndim=2)
        classes = tuple(LabelClass(value, name, "#000000") for value, name in enumerate(names, 1))
        file = tmp_path / f"{' '.join(names)}.livetrain"
        TrainedModel(config, network, classes=classes).save(file)
        user.do(user.bench.load_model, file)

    return load


@pytest.fixture
def painted(user):
    user.add_painted()
    user.project.classes.rename(1, "Stroma")
    user.project.classes.rename(2, "Nucleus")


def names(user):
    return [each.name for each in user.project.classes.all[:2]]


def test_with_no_labels_each_model_brings_its_names(user, load):
    for theirs in (["Stroma", "Nucleus"], ["Nucleus", "Stroma"]):
        load(*theirs)
        assert names(user) == theirs


def test_a_model_names_the_classes_that_the_user_has_not(user, load):
    user.add_painted()
    user.project.classes.rename(1, "Stroma")
    load("Background", "Nucleus")
    assert (names(user), user.project.is_trained) == (["Stroma", "Nucleus"], True)


def test_a_class_that_is_neither_painted_nor_named_stands_in_no_models_way(user, load):
    user.add_painted()
    user.paint(2)
    load("Stroma", "Tumour", "Background")
    assert (names(user), user.project.is_trained) == (["Stroma", "Tumour"], True)


def test_a_model_with_the_classes_in_another_order_is_refused(user, painted, load):
    load("nucleus", "Stroma")
    assert "has nucleus as class 1, but here it is class 2" in user.problems
    assert (names(user), user.project.is_trained) == (["Stroma", "Nucleus"], False)


@pytest.mark.parametrize("answer", ["Yes, load it", "No"])
def test_other_names_are_asked_about(user, painted, load, answer):
    load("Stroma", "Gland")
    assert "has Gland where you have Nucleus" in user.question.text
    user.answer(answer)
    assert (names(user), user.project.is_trained) == (["Stroma", "Nucleus"], answer != "No")


@pytest.mark.parametrize("trains", [False, True])
def test_each_value_of_the_masks_gets_a_class_that_no_new_one_takes(user, folder, masks, trains):
    tifffile.imwrite(folder / "cells 0_mask.tif", np.uint8(masks["cells 0.tif"] % 3))
    user.open(folder).do(setattr, user.settings, "kind", "semantic")
    if trains:
        user.train()
    assert len(user.project.classes.all) == 2 + trains
    assert user.project.classes.add().value == 4


def test_an_export_has_a_column_for_each_value_of_the_masks(user, folder, masks, tmp_path):
    tifffile.imwrite(folder / "cells 0_mask.tif", mask := np.uint8(masks["cells 0.tif"] % 3))
    user.open(folder).do(setattr, user.settings, "kind", "semantic")
    (row,) = user.export(tmp_path / "out")
    assert int(row["total_area_Class 3"]) == (mask == 2).sum()


def test_an_earlier_run_does_not_bring_earlier_names_back(user, painted):
    user.train()
    earlier = user.stop()
    user.train("start_over")
    user.stop()
    user.project.classes.rename(2, "Tumour")
    user.do(user.bench.open_run, earlier)
    assert (user.run.handle.folder, names(user)) == (earlier, ["Stroma", "Tumour"])
