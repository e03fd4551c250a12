"""Faults of the data and of state. Each gets its code and these words, and its twin no warning."""

import cProfile
import runpy
import threading

import numpy as np
import pytest
import torch
from helpers import ROOT, make_task
from programs import as_check_does, registry
from torch import nn
from torch.nn import functional as F
from torch.optim import SGD, Adam, lr_scheduler
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

import livetrain as lt
from integrity.test_near_misses import (
    Transformer,
    accuracy,
    counting,
    fit,
    mlp,
    points,
    shuffled,
    token_loss,
    train_epoch,
    update,
)

PROGRAMS, faulty = registry()
REPORTED = runpy.run_path(str(ROOT / "benchmarks" / "reported_scripts.py"))
for name, expected in {
    "image_and_mask_flipped_apart": ("target-mismatch", "mirrored from left to right"),
    "divided_by_255_twice": ("input-scale", "hardly vary"),
    "sampler_never_told_the_epoch": ("repeated-data", "set_epoch()"),
    "splits_number_classes_differently": ("target-mismatch", "says 2 for 0, 0 for 1, 1 for 2"),
    "padding_counts_in_the_loss": ("target-mix", "ignore_index=0"),
    "no_causal_mask": ("target-leak", "sees its own target"),
    "output_cannot_reach_the_targets": ("target-range", "last sigmoid"),
    "frozen_batch_norm_drifts": ("not-frozen", "BatchNorm statistics"),
    "initialised_after_loading": ("not-loaded", "overwritten"),
}.items():
    faulty(*expected)(REPORTED[name])


@faulty("data-leak", "100% were trained on")
def held_out_samples_in_training(fixed):
    x, y = points(128)
    model = fit(mlp(), shuffled(x[: 96 if fixed else 128], y[: 96 if fixed else 128]))
    val_loader = DataLoader(TensorDataset(x[96:], y[96:]), 16)
    accuracy(model, val_loader)


@faulty("data-leak", "100% were trained on")
def the_same_for_a_model_that_takes_labels_in_training(fixed):
    class Net(nn.Linear):
        def forward(self, x, y=None):
            out = super().forward(x)
            return out if y is None else F.cross_entropy(out, y)

    (x, y), model = points(128), Net(6, 3)
    optimizer = Adam(model.parameters(), 0.01)
    for batch in shuffled(x[: 96 if fixed else 128], y[: 96 if fixed else 128]):
        update(optimizer, model(*batch))
    val_loader = DataLoader(TensorDataset(x[96:], y[96:]), 16)
    accuracy(model, val_loader)


@faulty("dropout-in-eval", "training=self.training")
def dropout_that_stays_on_with_one_batch_for_an_epoch(fixed):
    class Net(nn.Linear):
        def forward(self, x):
            return super().forward(F.dropout(x, 0.2, self.training or not fixed))

    model, batch, held = Net(6, 3), points(), shuffled(*points(), size=64)
    optimizer = Adam(model.parameters(), 0.01)
    for _ in range(60):
        train_epoch(model, optimizer, [batch])
        accuracy(model, held)


@faulty("dropout-in-eval", "model.eval()")
def dropout_inside_an_lstm_with_no_eval(fixed):
    class Net(nn.LSTM):
        def forward(self, x):
            return super().forward(x.view(-1, 3, 2))[0][:, -1]

    model, loader = Net(2, 3, 2, dropout=0.5, batch_first=True), shuffled(*points(320))
    optimizer = Adam(model.parameters(), 0.01)
    for _ in range(4):
        train_epoch(model, optimizer, loader)
        with torch.no_grad():
            model.train(not fixed)(points()[0])


@faulty("input-scale", "scaled otherwise")
def evaluation_on_raw_values(fixed):
    x, y = points(128)
    raw = x[96:] if fixed else 100 + 40 * x[96:]
    accuracy(fit(mlp(), shuffled(x[:96], y[:96])), shuffled(raw, y[96:]))


@faulty("input-scale", "are the same")
def inputs_cast_to_zero(fixed):
    x, y = points(128)
    fit(mlp(), shuffled(x if fixed else (x / 255).long().float(), y))


@faulty("input-drift", "in place")
def samples_scaled_in_place(fixed):
    class Doubled(TensorDataset):
        def __getitem__(self, index):
            x, y = super().__getitem__(index)
            return (x * 2 if fixed else x.mul_(2)), y

    fit(mlp(), DataLoader(Doubled(*points()), 16), 4)


@faulty("repeated-data", "2 workers gives all of Stream")
def stream_that_is_not_sharded(fixed):
    class Stream(IterableDataset):
        def __iter__(self):
            return zip(x, y, strict=True)

    x, y = points(160)
    fit(mlp(), DataLoader(Stream(), 16, num_workers=0 if fixed else 2), 1)


@faulty("repeated-data", "own random generator, rng")
def generator_copied_into_workers(fixed):
    class Noisy(Dataset):
        def __init__(self):
            self.rng = None if fixed else np.random.default_rng(0)

        def __len__(self):
            return 32

        def __getitem__(self, index):
            return x[index] + (self.rng or np.random).normal() / 10, y[index]

    x, y = points(32)
    fit(mlp(), DataLoader(Noisy(), 16, num_workers=1), 1)


@faulty("target-mix", "sorted by class")
def samples_sorted_by_class(fixed):
    x, y = points(256)
    fit(mlp(), DataLoader(TensorDataset(x[y.argsort()], y.sort().values), 16, fixed))


@faulty("target-mix", "were the same: 0")
def masks_cast_to_zero(fixed):
    masks = (x := torch.randn(64, 1, 8, 8))[:, 0].gt(0) * 200
    labels = masks.gt(0).long() if fixed else (masks / 255).long()
    fit(nn.Conv2d(1, 2, 1), shuffled(x, labels), 4)


@faulty("target-range", "to 255")
def masks_of_255(fixed):
    masks = (x := torch.randn(64, 6)).gt(0).float() * (1 if fixed else 255)
    fit(mlp(6, 6), shuffled(x, masks), 1, F.binary_cross_entropy_with_logits)


@faulty("target-mismatch", "no link")
def labels_in_another_order(fixed):
    x, y = points(2048)
    fit(mlp(), shuffled(x, y if fixed else y.roll(1)), 1)


@faulty("target-leak", "not shifted")
def targets_that_are_not_shifted(fixed):
    tokens = counting(96)
    fit(
        Transformer(),
        shuffled(tokens[:, :-1], tokens[:, 1:] if fixed else tokens[:, :-1]),
        1,
        token_loss,
    )


@faulty("target-leak", "shifted twice")
def targets_that_are_shifted_twice(fixed):
    tokens = counting(96, 10)
    fit(
        Transformer(),
        shuffled(tokens[:, :-2], tokens[:, 1:-1] if fixed else tokens[:, 2:]),
        1,
        token_loss,
    )


@faulty("batch-mixing", "begins in rnn", "batch_first=True")
def recurrent_layer_across_the_batch(fixed):
    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn = nn.GRU(6, 3, batch_first=fixed)

        def forward(self, x):
            return self.rnn(x)[0][:, -1]

    fit(Reader(), shuffled(torch.randn(64, 5, 6), points()[1]))


@faulty("batch-mixing", "begins in 1")
def softmax_along_the_batch(fixed):
    fit(nn.Sequential(nn.Linear(6, 6), nn.Softmax(int(fixed)), mlp()), shuffled(*points()))


@faulty("constant-term", "no gradient")
def penalty_taken_as_a_number(fixed):
    def loss(scores, y):
        penalty = scores.square().mean()
        return F.cross_entropy(scores, y) + 0.1 * (penalty if fixed else penalty.item())

    fit(mlp(), shuffled(*points()), 2, loss)


@faulty("not-loaded", "loaded 0 of the 4", "net.0.weight")
def keys_with_a_prefix(fixed):
    saved = {("" if fixed else "net.") + key: x for key, x in mlp().state_dict().items()}
    (model := mlp()).load_state_dict(saved, strict=False)
    fit(model, shuffled(*points()))


@faulty("remade", "A Linear is made anew")
def head_made_in_each_forward(fixed):
    class Headless(nn.Linear):
        def forward(self, x):
            return super().forward(x if fixed else nn.Linear(6, 6)(x))

    fit(Headless(6, 3), shuffled(*points()))


@faulty("remade", "for each step")
def optimizer_made_in_each_step(fixed):
    optimizer = Adam((model := mlp()).parameters())
    for x, y in shuffled(*points(128)):
        update(optimizer if fixed else Adam(model.parameters()), F.cross_entropy(model(x), y))


@faulty("wrong-order", "1 of each 2 batches")
def accumulation_that_is_cleared(fixed):
    optimizer = Adam((model := mlp()).parameters())
    for number, (x, y) in enumerate(shuffled(*points(128))):
        if not (fixed and number % 2):
            optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        if number % 2:
            optimizer.step()


@faulty("not-frozen", "On a module that freezes nothing")
def flag_set_on_a_module(fixed):
    model = mlp()
    if fixed:
        model[0].requires_grad_(False)
    else:
        model[0].requires_grad = False
    fit(model, shuffled(*points()))


@faulty("untrained", "reentrant checkpoint")
def checkpoint_with_no_input_gradient(fixed):
    class Saving(nn.Sequential):
        def forward(self, x):
            return self[1](checkpoint(self[0], x, use_reentrant=not fixed))

    fit(Saving(mlp(6, 6), mlp()), shuffled(*points()))


def scheduled(make, *, is_for_each_step):
    loader, optimizer = shuffled(*points()), SGD((model := mlp()).parameters(), 0.1)
    scheduler = make(optimizer)
    for _ in range(4):
        for x, y in loader:
            update(optimizer, F.cross_entropy(model(x), y))
            if is_for_each_step:
                scheduler.step()
        if not is_for_each_step:
            scheduler.step()


@faulty("schedule-pace", "only once in 4 steps")
def warm_up_stepped_for_each_epoch(fixed):
    scheduled(lambda x: lr_scheduler.LinearLR(x, 0.01, total_iters=100), is_for_each_step=fixed)


@faulty("schedule-pace", "T_max is 4")
def cosine_stepped_for_each_batch(fixed):
    scheduled(lambda x: lr_scheduler.CosineAnnealingLR(x, 4), is_for_each_step=not fixed)


@faulty("schedule-pace", "mode='max'")
def plateau_in_the_wrong_direction(fixed):
    loader, optimizer = shuffled(*points()), SGD((model := mlp()).parameters(), 0.1)
    scheduler = lr_scheduler.ReduceLROnPlateau(optimizer, "max" if fixed else "min", patience=1)
    for _ in range(6):
        train_epoch(model, optimizer, loader)
        scheduler.step(accuracy(model, loader))


@faulty("mode-changed", "'viewer'")
def viewer_that_sets_eval_mode(fixed):
    def look():
        model.train(fixed)

    optimizer = Adam((model := nn.Sequential(nn.Dropout(0.1), mlp())).parameters())
    for number, (x, y) in enumerate(shuffled(*points(128))):
        update(optimizer, F.cross_entropy(model(x), y))
        if number == 2:
            (viewer := threading.Thread(target=look, name="viewer")).start()
            viewer.join()


@pytest.mark.filterwarnings("ignore:None of the inputs", "ignore:.*use of fork")
@pytest.mark.usefixtures("all_steps_looked_at")
@pytest.mark.parametrize("name", PROGRAMS)
def test_it_is_named_and_its_twin_gets_no_warning(name):
    def findings_of(fixed):
        torch.manual_seed(0)
        with as_check_does() as log:
            PROGRAMS[name](fixed)
        return log.findings

    code, *words = PROGRAMS[name].expected
    found = findings_of(False)
    named = [x for x in found if x.code == code and all(each in str(x) for each in words)]
    assert named, [str(each) for each in found]
    assert named[0].sites
    assert [str(x) for x in findings_of(True) if x.severity != "info" or x.code == code] == []


class Decorated(nn.Module):
    @torch.autocast("cpu", enabled=False)
    def forward(self, x):
        return sum(F.dropout(each, 0.1, self.training) for each in (x, x))


@pytest.mark.parametrize(
    ("layer", "severity"),
    [
        (nn.Tanh, "info"),
        (nn.RReLU, "warning"),
        (Decorated, "warning"),
        (lambda: nn.utils.spectral_norm(nn.Linear(6, 6)), "warning"),
        (lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(6, 6)), "warning"),
    ],
)
def test_training_in_eval_mode_is_a_warning_if_it_changes_a_layer(layer, severity):
    model, batch = nn.Sequential(layer(), mlp()), points()
    with as_check_does() as log:
        optimizer = Adam(model.parameters(), 0.01)
        for _ in range(60):
            update(optimizer, F.cross_entropy(model(batch[0]), batch[1]))
            accuracy(model, shuffled(*points(8)))
        is_still_inspected = torch._C._len_torch_function_stack()
    assert [x.severity for x in log.findings if x.code == "mode-changed"] == [severity]
    assert not is_still_inspected


def test_an_experiment_leaves_the_user_s_profiler_on():
    task = make_task(torch.nn.Linear(4, 2))
    with cProfile.Profile() as profile, lt.watch(task.model):
        for batch in 4 * task.data:
            task.step(batch)
    assert {x.callcount for x in profile.getstats() if x.code is task.step.__code__} == {12}
