"""The guard reads no tensor that only its own class understands."""

import pytest
import torch
from helpers import assert_same, batches, codes, make_task, run
from torch import nn
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_map_only

import livetrain as lt


class Wrapped(torch.Tensor):
    """It has no memory of its own, as quantized weights have none."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        own = cls._make_wrapper_subclass(cls, inner.shape, inner.stride(), dtype=inner.dtype)
        own.inner = inner
        return own

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        plain, keywords = tree_map_only(cls, lambda x: x.inner, (args, kwargs or {}))
        result = tree_map_only(torch.Tensor, cls, function(*plain, **keywords))
        return return_and_correct_aliasing(function, args, kwargs or {}, result)


class Tagged(torch.Tensor):
    """As torchvision's images are."""


def task_with(where):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
    for layer in model[::2] if where == "weights" else ():
        for name, weight in list(layer.named_parameters()):
            setattr(layer, name, nn.Parameter(Wrapped(weight.detach())))
    change = (lambda x: x.as_subclass(Tagged)) if where == "tags" else Wrapped
    task = make_task(model, data=tree_map_only(torch.Tensor, change, batches()))
    if where == "data":
        for weight in model.parameters():
            weight.register_hook(lambda gradient: gradient.inner)
    return task


def values_of(model):
    return [vars(x).get("inner", x).detach() for x in model.parameters()]


@pytest.mark.parametrize("guard", ["on", "trace"])
@pytest.mark.parametrize("where", ["weights", "data", "tags"])
def test_training_is_as_without_the_guard(where, guard):
    bare = task_with(where)
    for batch in 4 * bare.data:
        bare.step(batch)
    worker = run(task_with(where), 4, guard=guard)
    assert worker.status.outcome == "completed", worker.findings
    assert_same(values_of(worker.task.model), values_of(bare.model))
    assert codes(worker) == ["check-off"] * (where == "weights")
    assert all("cannot read a Wrapped" in x.message for x in worker.findings)


def test_a_script_s_guard_skips_them_too():
    task = task_with("weights")
    with lt.watch(task.model) as guard:
        for batch in 4 * task.data:
            task.step(batch)
    assert codes(guard) == ["check-off"]


@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_what_a_run_folder_cannot_hold_is_refused_before_any_training(tmp_path):
    (with_csr := make_task()).model.register_buffer("edges", torch.eye(3).to_sparse_csr())
    for task, name in (task_with("weights"), "0.weight"), (with_csr, "edges"):
        with pytest.raises(lt.BadInput, match=f"cannot hold model.{name}.*no run folder"):
            lt.TrainingWorker(task, run_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_buffer_may_stay_on_the_meta_device():
    (task := make_task()).model.register_buffer("unused", torch.empty(3, device="meta"))
    assert run(task).status.outcome == "completed"
