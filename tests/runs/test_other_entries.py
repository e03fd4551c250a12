"""Models that keep more in their state dict than parameters and buffers."""

import pytest
import torch
from helpers import assert_same, assert_same_run, codes, make_task, run, until_state
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

import livetrain as lt

X = torch.ones(3, 4)


class Warming(nn.Linear):
    """Its output grows with the number of its calls in training."""

    def __init__(self):
        torch.manual_seed(0)
        super().__init__(4, 2)
        self.calls = 0

    def forward(self, x):
        self.calls += self.training
        return super().forward(x) * (1 - 0.9**self.calls)


class InExtraState(Warming):
    def get_extra_state(self):
        return self.calls

    def set_extra_state(self, state):
        self.calls = state


class InItsPart(Warming):
    def _save_to_state_dict(self, destination, prefix, keep_vars):
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[prefix + "calls"] = torch.tensor(self.calls)

    def _load_from_state_dict(self, state, prefix, *args):
        self.calls = int(state.pop(prefix + "calls"))
        super()._load_from_state_dict(state, prefix, *args)


class InTheWhole(Warming):
    def state_dict(self, **keywords):
        return super().state_dict(**keywords) | {"calls": self.calls}

    def load_state_dict(self, state):
        self.calls = state.pop("calls")
        return super().load_state_dict(state)


class WithNoKeywords(InTheWhole):
    def state_dict(self):
        return super().state_dict()


class WithRoundedWeights(InItsPart):
    def _save_to_state_dict(self, destination, prefix, keep_vars):
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[prefix + "weight"] = self.weight.detach().half()


class Growing(Warming):
    """It has one entry for each call."""

    def _save_to_state_dict(self, destination, prefix, keep_vars):
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.update({f"{prefix}call{n}": True for n in range(self.calls)})

    def _load_from_state_dict(self, state, prefix, *args):
        self.calls = sum(state.pop(key) for key in list(state) if "call" in key)
        super()._load_from_state_dict(state, prefix, *args)


class OnlyWritten(nn.Linear):
    """It adds entries that it cannot load."""

    def __init__(self):
        torch.manual_seed(0)
        super().__init__(4, 2)
        self.register_state_dict_post_hook(lambda _, state, *rest: state.update(version=2))

    def get_extra_state(self):
        return "a note"


@pytest.fixture(
    params=[
        InExtraState,
        InItsPart,
        InTheWhole,
        WithNoKeywords,
        WithRoundedWeights,
        Growing,
        OnlyWritten,
        pytest.param(lambda: nn.Sequential(checkpoint_wrapper(InExtraState())), id="wrapped-extra"),
        pytest.param(lambda: nn.Sequential(checkpoint_wrapper(InItsPart())), id="wrapped-part"),
    ]
)
def make_model(request):
    return request.param


def test_it_resumes_exactly(tmp_path, make_model):
    run(make_task(make_model()), 1, run_dir=tmp_path)
    resumed = run(make_task(make_model()), 3, run_dir=tmp_path, resume=True)
    assert_same_run(resumed, run(make_task(make_model()), 3))
    assert codes(resumed) == []


def test_it_rewinds_exactly(make_model):
    task = make_task(make_model(), on_epoch=lambda _: next(due) and worker.request_pause())
    due = iter([False, True, False, False])
    with lt.TrainingWorker(task, 3) as worker:
        worker.start()
        until_state(worker, "paused")
        worker.rewind(1)
        worker.resume()
        worker.wait()
    assert_same_run(worker, run(make_task(make_model()), 3))
    assert codes(worker) == []


@pytest.mark.parametrize("has_factory", [False, True])
def test_its_preview_is_what_the_model_gives(make_model, has_factory):
    task = make_task(make_model(), replica=make_model if has_factory else None)
    with lt.TrainingWorker(task, 2) as worker:
        first, expected_first = worker.snapshot(), make_model().eval()(X)
        worker.start()
        worker.wait()
        assert_same(worker.preview(X).result().output, task.model.eval()(X).detach())
        assert_same(worker.preview(X, snapshot=first).result().output, expected_first.detach())
    assert codes(worker) == []
