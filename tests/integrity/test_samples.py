"""What the network is given."""

import csv
import gc
import weakref

import pytest
import torch
from helpers import run
from programs import as_check_does
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset, default_collate

import livetrain as lt
from livetrain._integrity.data import monitor
from livetrain._pictures import picture_of

pytestmark = pytest.mark.usefixtures("all_steps_looked_at")


def regression(change=lambda x, y: None, **loading):
    torch.manual_seed(0)
    y = (x := torch.randn(64, 4)).sum(1, keepdim=True)
    change(x, y)
    model, data = nn.Linear(4, 1), DataLoader(TensorDataset(x, y), 8, shuffle=True, **loading)
    return (
        lt.Task.supervised(model, torch.optim.SGD(model.parameters(), 0.01), data, F.mse_loss),
        x,
        y,
    )


@pytest.mark.filterwarnings("ignore:.*use of fork")
@pytest.mark.parametrize("workers", [0, 1])
def test_a_wrong_target_has_the_highest_loss_under_its_own_index(workers, tmp_path):
    task, x, y = regression(lambda x, y: y[41].add_(20), num_workers=workers)
    samples = run(task, 3).samples
    assert (len(samples.latest), samples.highest[0].index) == (8, 41)
    for each in (*samples.latest, *samples.highest):
        assert (each.input.tolist(), each.target) == (x[each.index].tolist(), y[each.index])
        assert each.loss == pytest.approx(float(each.output - each.target) ** 2, rel=1e-4)
    samples.save(tmp_path / "samples.csv")
    rows = list(csv.DictReader((tmp_path / "samples.csv").read_text().splitlines()))
    assert next(row["index"] for row in rows if row["list"] == "highest") == "41"


def test_a_batch_that_is_sorted_gets_no_wrong_indices():
    def by_target(rows):
        return default_collate(sorted(rows, key=lambda row: float(row[1])))

    samples = run(regression(collate_fn=by_target)[0]).samples
    assert [each.index for each in samples.latest] == [None] * 8


def test_the_sample_behind_a_nan_is_named():
    worker = run(regression(lambda x, y: x[17].fill_(torch.nan))[0])
    assert [each.index for each in worker.samples.suspects] == [17]
    assert "sample 17 of the loader's data set" in worker.findings[0].message


@pytest.mark.parametrize("is_asked", [False, True])
def test_they_are_in_the_run_folder_only_if_the_user_asks(is_asked, tmp_path):
    run(regression()[0], 1, run_dir=tmp_path, save_samples=is_asked)
    saved = set(lt.load_run(tmp_path).history.media)
    assert saved == ({"samples/latest", "samples/highest"} if is_asked else set())


def test_a_mask_is_laid_over_its_image():
    masks = torch.zeros(4, 16, 16, dtype=torch.long)
    masks[:, :, :8] = 1
    model, data = nn.Conv2d(1, 2, 1), [(torch.rand(4, 1, 16, 16), masks)]
    with lt.watch(model) as guard:
        F.cross_entropy(model(data[0][0]), masks).backward()
    pixels = picture_of(guard.samples.latest[0])
    is_coloured = pixels.min(-1) != pixels.max(-1)
    assert (is_coloured[:, :56].all(), is_coloured[:, 56:].any()) == (True, False)


def test_a_data_set_is_freed_when_the_program_drops_it():
    task, *_ = regression()
    with as_check_does():
        for batch in task.data:
            task.step(batch)
        gone, task.data = weakref.ref(task.data.dataset), None
        gc.collect()
        assert gone() is None


def test_a_budget_keeps_to_its_share(monkeypatch):
    monkeypatch.undo()
    clock = [0.0]
    for name in "monotonic", "thread_time":
        monkeypatch.setattr(monitor, name, lambda: clock[0])
    budget, looks = monitor.Budget(0.1, 0.01), 0
    while clock[0] < 60:
        if budget.is_open:
            with budget.spending():
                clock[0], looks = clock[0] + 0.02, looks + 1
        clock[0] += 0.01
    assert 0.02 * looks == pytest.approx(0.1 + 0.01 * 60, abs=0.03)


def test_a_loss_may_be_given_the_target_first():
    model, x, y = nn.Linear(3, 1), torch.rand(4, 3), torch.rand(4, 1)
    with lt.watch(model) as guard:
        F.mse_loss(y, model(x)).backward()
    first = guard.samples.latest[0]
    assert (first.target, first.output) == (y[0], model(x)[0])
