import copy
import threading
import warnings
from collections import UserDict
from concurrent.futures import CancelledError, wait
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from helpers import (
    PATIENCE,
    Gate,
    assert_same,
    batches,
    codes,
    gated,
    in_thread,
    make_task,
    mlp,
    run,
    state_of,
    until_state,
)
from torch import nn
from torch.nn.utils import parametrizations, prune

import livetrain as lt

X = torch.ones(2, 4)


def shuffled_task():
    torch.manual_seed(3)
    x, y = (torch.cat(part) for part in zip(*batches(4), strict=True))
    data = torch.utils.data.TensorDataset(x, y)
    return make_task(data=torch.utils.data.DataLoader(data, batch_size=6, shuffle=True))


@pytest.mark.parametrize("guard", ["on", "off", "trace"])
def test_a_run_paused_and_previewed_throughout_has_the_bits_of_a_bare_loop(guard):
    bare = shuffled_task()
    losses = [bare.step(batch).item() for _ in range(12) for batch in bare.data]
    with lt.TrainingWorker(shuffled_task(), 12, guard=guard) as worker:
        worker.request_pause()
        worker.start()
        while worker.pause(at="step").state != "finished":
            with worker.paused():
                worker.task.model.eval()(X)
            previews = [worker.preview(X) for _ in range(3)]
            worker.resume()
            wait(previews)
    assert_same(state_of(worker.task.model), state_of(bare.model))
    assert list(worker.history["loss"].values) == losses
    assert codes(worker) == []


def test_no_preview_sees_weights_from_two_steps():
    model = nn.Sequential(*(nn.Linear(64, 64) for _ in range(8)))
    model.register_buffer("extra", torch.zeros(9), persistent=False)
    tensors = [*model.parameters(), model.extra]
    for tensor in tensors:
        tensor.data.zero_()

    def step(_):
        for tensor in tensors:
            tensor.data.add_(1)

    def values(replica, _):
        return torch.cat([t.flatten() for t in (*replica.parameters(), replica.extra)]).unique()

    task = lt.Task(model, torch.optim.SGD(model.parameters()), range(2), step, predict=values)
    with lt.TrainingWorker(task) as worker:
        worker.start()
        steps = set()
        while len(steps) < 40:
            preview = worker.preview(None).result(PATIENCE)
            assert preview.output.tolist() == [preview.step]
            steps.add(preview.step)


def test_a_predict_that_reloads_pretrained_weights_leaves_the_loss_curve_untouched():
    def curve(reloads):
        def predict(replica, x):
            replica.load_state_dict(pretrained)
            return replica(x)

        task = shuffled_task()
        pretrained = state_of(task.model)
        task.on_epoch = lambda _: reloads and worker.preview(X, predict=predict).result()
        with lt.TrainingWorker(task, 5) as worker:
            worker.start()
            worker.wait()
            assert_same(worker.preview(X).result().output, task.model.eval()(X).detach())
        return worker.history["loss"], codes(worker)

    assert curve(reloads=True) == (curve(reloads=False)[0], ["preview-leak"])


def test_a_preview_runs_on_its_own_thread_in_eval_and_inference_mode_with_no_pause():
    def predict(replica, _):
        modes = {m.training for m in replica.modules()}
        return threading.current_thread().name, modes, torch.is_inference_mode_enabled()

    with gated() as (worker, _):
        preview = worker.preview(None, predict=predict).result(PATIENCE)
    assert preview.output == ("livetrain-preview", {False}, True)


@dataclass(frozen=True)
class Boxed:
    tensor: torch.Tensor


def test_outputs_are_ordinary_tensors_wherever_they_sit():
    with lt.TrainingWorker(make_task()) as worker:
        output = worker.preview(X, predict=lambda m, x: UserDict(a=[Boxed(m(x))])).result().output
    assert not output["a"][0].tensor.is_inference()


@pytest.mark.parametrize("x", [torch.ones(2, 4), np.ones((2, 4), np.float32)])
def test_the_input_and_the_snapshot_are_bound_at_the_call(x):
    with lt.TrainingWorker(make_task(), 1) as worker:
        expected = worker.preview(x).result()
        worker.preview(None, predict=(gate := Gate()))
        queued = worker.preview(x)
        x += 1
        worker.start()
        worker.wait()
        gate.open()
        assert_same(queued.result().output, expected.output)
        assert (queued.result().step, worker.preview(x).result().step) == (0, 3)


def test_a_newer_request_with_the_same_key_cancels_a_queued_one():
    with lt.TrainingWorker(make_task()) as worker:
        running = worker.preview(None, predict=(gate := Gate()), key="k")
        gate.wait()
        futures = [
            running,
            *(worker.preview(X, key=key) for key in ("k", "other", None, None, "k")),
        ]
        gate.open()
        wait(futures, PATIENCE)
    assert [future.cancelled() for future in futures] == [False, True, False, False, False, False]


def test_close_cancels_queued_previews_and_refuses_new_ones():
    worker = lt.TrainingWorker(make_task())
    worker.preview(None, predict=(gate := Gate()))
    gate.wait()
    queued = worker.preview(X)
    closing = in_thread(worker.close)
    with pytest.raises(CancelledError):
        queued.result(PATIENCE)
    gate.open()
    closing.result(PATIENCE)
    with pytest.raises(lt.WrongState, match="closed"):
        worker.preview(X)


def vandalise(replica, _):
    replica[0].weight.data.zero_()
    replica[4].bias.detach().numpy()[:] = 9
    replica.double().train()
    replica[2] = nn.Tanh()
    replica[1].eps = 5
    replica.register_forward_hook(lambda *_: 0)
    raise KeyError("in predict")


@pytest.mark.parametrize("replica", [None, mlp])
def test_a_predict_that_wrecks_its_replica_fails_alone(replica):
    with lt.TrainingWorker(make_task(replica=replica)) as worker:
        before = worker.preview(X).result().output
        assert "in predict" in str(worker.preview(X, predict=vandalise).exception())
        assert_same(worker.preview(X).result().output, before)


def test_a_snapshot_never_changes():
    with lt.TrainingWorker(make_task(), 2) as worker:
        first, initial = worker.snapshot(), state_of(worker.task.model)
        first.state_dict()["0.weight"].zero_()
        worker.start()
        worker.wait()
        assert_same(first.state_dict(), initial)
        assert worker.preview(X, snapshot=first).result().snapshot_id == first.id
        assert worker.snapshot().id > first.id
        mlp().load_state_dict(worker.snapshot().state_dict())


class Awkward(nn.Module):
    """Everything on which deepcopy fails, or which it leaves tied to the original."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.tied = nn.Linear(4, 4), nn.Linear(4, 2), nn.Linear(4, 4)
        self.tied.weight = self.first.weight
        self.register_buffer("seen", torch.zeros(()), persistent=False)
        self.lock, self.temperature, self.kept = threading.Lock(), 1.0, []
        self.closure = lambda x: self.tied(x)
        self.second.register_forward_hook(lambda module, args, out: out + self.first.bias[:2])

    def forward(self, x):
        with self.lock:
            self.activation = self.closure(self.first(x))
            self.kept[:] = [{"x": self.activation}]
            if self.training:
                self.seen += 1
                self.temperature *= 0.9
            return self.second(self.activation) * self.temperature + self.seen / 100


def changed(change):
    model = mlp()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # some of these are deprecated, and still in wide use
        return change(model) or model


def compile_forward(model):
    model.forward = torch.compile(model.forward, backend="eager")


class Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(x[None])[0][0]


class Tapped(nn.Module):
    """A hook fills one of its dicts, and it has numbers that change in place."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 2), nn.Linear(2, 2)
        self.features = features = {}
        self.first.register_forward_hook(lambda module, args, out: features.update(skip=out))
        self.mask = np.ones(2, np.float32)

    def forward(self, x):
        self.mask *= 0.9 if self.training else 1
        return self.second(self.first(x)) * torch.tensor(self.mask) + self.features.pop("skip")


class Defaults(nn.Module):
    """Its lambdas are made in a loop, and its weights have notes, a view and extra state."""

    def __init__(self):
        super().__init__()
        self.layers, self.last = nn.ModuleList(nn.Linear(4, 4) for _ in range(2)), nn.Linear(4, 2)
        self.calls = [lambda x, layer=layer: layer(x) for layer in self.layers]
        self.calls.append(lambda x, *, layer=self.last: layer(x))
        self.last.weight.gain = 2.0
        self.back, self.shift = self.layers[0].weight.detach().T[1:], 0.0

    def get_extra_state(self):
        return self.shift

    def set_extra_state(self, state):
        self.shift = state

    def forward(self, x):
        self.shift += 0.1 * self.training
        x = x[:, 1:] @ self.back
        for call in self.calls:
            x = call(x)
        return x * self.last.weight.gain + self.shift


class Annealed(nn.Linear):
    def __init__(self):
        super().__init__(4, 2)
        self.temperature = 1.0

    def forward(self, x):
        if self.training:
            self.temperature *= 0.9
        return x @ self.weight.T * self.temperature + self.bias


class OnSphere(nn.Parameter):
    radius = 1.0


class Scaled(nn.Linear):
    def __init__(self):
        super().__init__(4, 2)
        self.weight = OnSphere(self.weight.data)
        self.weight.radius = 3.0

    def forward(self, x):
        return super().forward(x) * self.weight.radius


def hooked_graph(model):
    graph = torch.fx.symbolic_trace(model)
    graph.register_forward_hook(lambda module, args, out: out + 1)
    return graph


MODELS = {
    "defaults": Defaults,
    "parameter subclass": Scaled,
    "hooked graph": lambda: changed(hooked_graph),
    "scripted attribute": lambda: changed(lambda _: torch.jit.script(Annealed())),
    "traced": lambda: changed(lambda _: torch.jit.trace(nn.Linear(4, 2), X)),
    "awkward": Awkward,
    "tapped": Tapped,
    "old weight_norm": lambda: changed(lambda m: nn.utils.weight_norm(m[0]) and None),
    "old spectral_norm": lambda: changed(lambda m: nn.utils.spectral_norm(m[0]) and None),
    "parametrized": lambda: changed(lambda m: parametrizations.spectral_norm(m[0]) and None),
    "pruned": lambda: changed(lambda m: prune.l1_unstructured(m[0], "weight", 0.5) and None),
    "lazy": lambda: nn.Sequential(nn.LazyLinear(8), nn.LazyBatchNorm1d(), nn.LazyLinear(2)),
    "compiled forward": lambda: changed(compile_forward),
    "compiled module": lambda: torch.compile(mlp(), backend="eager"),
    "scripted": lambda: changed(torch.jit.script),
    "recurrent": lambda: Recurrent(4, 2),
    "transformer": lambda: nn.Sequential(
        nn.Unflatten(0, (1, -1)), nn.TransformerEncoderLayer(4, 2, 8), nn.Flatten(0, 1), mlp()
    ),
}


@pytest.mark.parametrize(
    ("name", "factory"),
    [*((name, False) for name in MODELS), ("lazy", True), ("pruned", True), ("recurrent", True)],
)
def test_the_preview_of_an_awkward_model_is_its_snapshot(name, factory):
    task = make_task(MODELS[name](), replica=MODELS[name] if factory else None)
    task.on_epoch = lambda result: result.epoch == 1 and worker.request_pause()
    with lt.TrainingWorker(task, 3) as worker:
        worker.start()
        until_state(worker, "paused")
        with worker.paused(), torch.no_grad():
            snapshot, expected = worker.snapshot(), task.model.eval()(X)
        worker.resume()
        worker.wait()
        torch.testing.assert_close(worker.preview(X, snapshot=snapshot).result().output, expected)
        assert not torch.allclose(worker.preview(X).result().output, expected)
    assert codes(worker) == []


def test_an_earlier_epoch_has_its_own_extra_state_and_views():
    expected = {}
    task = make_task(Defaults())
    task.validate = lambda model: expected.update({len(expected) + 1: model(X)})
    with lt.TrainingWorker(task, 3) as worker:
        worker.start()
        worker.wait()
        for epoch, output in expected.items():
            preview = worker.preview(X, snapshot=worker.snapshot(epoch))
            torch.testing.assert_close(preview.result().output, output)
    assert len(expected) == 3


def test_a_lazy_model_that_never_ran_says_why_it_has_no_preview():
    with lt.TrainingWorker(make_task(MODELS["lazy"]())) as worker:
        assert "lazy" in str(worker.preview(X).exception())


class Uncopyable(nn.Linear):
    def __deepcopy__(self, memo):
        raise TypeError("holds a device handle")


def test_a_model_that_cannot_be_copied_trains_and_asks_for_a_replica():
    with lt.TrainingWorker(make_task(Uncopyable(4, 2))) as worker:
        assert "replica=" in str(worker.preview(X).exception())
    assert run(make_task(Uncopyable(4, 2))).status.outcome == "completed"


def test_building_the_replica_leaves_the_global_rng_alone():
    task, state = make_task(replica=mlp), torch.get_rng_state()
    with lt.TrainingWorker(task) as worker:
        worker.preview(X).result()
    assert_same(torch.get_rng_state(), state)


def test_a_replica_that_does_not_fit_is_named():
    model = mlp()
    with pytest.raises(lt.BadInput, match=r"shares 0\.weight"):
        lt.TrainingWorker(make_task(model, replica=lambda: copy.copy(model)))
    with lt.TrainingWorker(make_task(nn.Linear(4, 2), replica=lambda: nn.Linear(4, 1))) as worker:
        assert "shape [1, 4] in the replica" in str(worker.preview(X).exception())


def test_a_container_needs_a_predict():
    worker = lt.TrainingWorker(make_task(nn.ModuleDict({"a": mlp()})))
    with pytest.raises(lt.BadInput, match="predict="):
        worker.preview(X)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_on_cuda_a_snapshot_waits_for_the_steps_own_stream():
    model, stream = nn.Linear(4, 2).cuda(), torch.cuda.Stream()
    model.bias.data.zero_()
    torch.cuda.synchronize()

    def step(_):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(100_000_000)
            model.bias.data.add_(1)

    task = lt.Task(model, torch.optim.SGD(model.parameters()), range(2), step)
    assert run(task).snapshot().state_dict()["bias"].tolist() == [4, 4]


def test_a_large_snapshot_reuses_only_memory_that_nothing_holds():
    model = nn.Conv2d(256, 256, 3).to(memory_format=torch.channels_last)
    with lt.TrainingWorker(make_task(model)) as worker:
        view, before = worker.snapshot().weights["weight"][0], model.weight[0].detach().clone()
        places = set()
        for _ in range(6):
            with worker.paused(edit=True), torch.no_grad():
                model.weight.add_(1)
            places.add(worker.snapshot().weights["weight"].data_ptr())
        assert_same(worker.snapshot().state_dict()["weight"], model.weight.detach())
    assert_same(view, before)
    assert len(places) == 2


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_cuda_preview_has_a_stream_of_its_own():
    model, x = nn.Linear(4, 2).cuda(), torch.ones(3, 4, device="cuda")
    with lt.TrainingWorker(make_task(model)) as worker:
        preview = worker.preview(x, predict=lambda m, x: (m(x), torch.cuda.current_stream()))
        output, stream = preview.result().output
    assert stream != torch.cuda.current_stream()
    torch.testing.assert_close(output, model(x).detach())
