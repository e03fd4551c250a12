"""Two real gloo processes on loopback."""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from helpers import ROOT, blobs, codes, make_task, python
from shortcuts import forked

import livetrain as lt
from livetrain.segmentation import load_model, predict

HERE = Path(__file__).parent


def on_two_ranks(source):
    """Start a script twice as torchrun does, but with no new import of torch.

    Return both exit statuses and the output. If one rank fails, the other is ended.
    """
    store = torch.distributed.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    common = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(store.port), "WORLD_SIZE": "2"}
    common |= {"LOCAL_WORLD_SIZE": "2", "TORCHELASTIC_USE_AGENT_STORE": "True"}

    def finish(process, output):
        text = output.read()
        process.join()
        if process.exitcode:
            for other, _ in ranks:
                other.kill()
        return process.exitcode, text

    with ThreadPoolExecutor(2) as pool, ExitStack() as stack:
        own = (common | {"RANK": rank, "LOCAL_RANK": rank} for rank in "01")
        ranks = [stack.enter_context(forked(f"os.environ.update({x}); {source}")) for x in own]
        statuses, texts = zip(*pool.map(finish, *zip(*ranks, strict=True)), strict=True)
    return statuses, "".join(texts)


@pytest.mark.slow
@pytest.mark.parametrize("file", ["scenarios.py", "sharded_scenarios.py"])
def test_every_scenario_passes_on_both_ranks(file, tmp_path):
    start = f"run_as_main({str(HERE / file)!r}, {str(tmp_path)!r})"
    statuses, output = on_two_ranks(f"sys.path.insert(0, {str(HERE)!r}); {start}")
    for name in re.findall(r"@scenario\ndef (\w+)", (HERE / file).read_text()):
        reports = [path.read_text() for path in tmp_path.glob(f"{name}/rank-*")]
        assert reports == ["passed"] * 2, "\n".join([name, *reports, output[-3000:]])
    assert statuses == (0, 0), output


SCRIPT = """
import json, sys, torch, torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.nn.functional import mse_loss

dist.init_process_group("gloo")
model = fully_shard(torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)))
optimizer, true = torch.optim.SGD(model.parameters(), 0.01), {"loss": [], "val/loss": []}
torch.manual_seed(dist.get_rank())
data = torch.randn(4, 2, 8, 4) + dist.get_rank()

def note(curve, loss):
    dist.all_reduce(loss)
    true[curve].append(loss.item() / 2)

@torch.no_grad()
def evaluate():
    note("val/loss", mse_loss(model.eval()(data[0, 0] + 1), data[0, 0]))
    model.train()

for epoch in range(3):
    for number, parts in enumerate(torch.utils.data.DataLoader(data, None)):
        total = 0
        for is_last, x in zip((False, True), parts):
            model.set_requires_gradient_sync(is_last)
            (loss := mse_loss(model(x), x) / 2).backward()
            total += loss.detach()
        optimizer.step(); optimizer.zero_grad(); note("loss", total)
        if (epoch, number) in ((0, 1), (0, 3)):
            evaluate()
    if epoch:
        evaluate()
json.dump(true, open(sys.argv[1] + str(dist.get_rank()), "w"))
dist.destroy_process_group()
"""


@pytest.mark.slow
def test_a_scripts_curves_are_means_over_its_ranks_and_sums_over_its_parts(tmp_path):
    (file := tmp_path / "train.py").write_text(SCRIPT)
    words = "livetrain", "run", "--run-dir", tmp_path / "run", file, tmp_path / "true"
    statuses, output = on_two_ranks(f"sys.argv = {[*map(str, words)]}; main()")
    assert statuses == (0, 0), output
    true, run = json.loads((tmp_path / "true0").read_text()), lt.load_run(tmp_path / "run")
    assert {name: list(run.history[name].values) for name in run.history} == {
        name: pytest.approx(values) for name, values in true.items()
    }
    assert run.history["val/loss"].steps == (2, 4, 8, 12)


@pytest.mark.slow
def test_the_example_trains_and_saves_under_torchrun(tmp_path):
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    torchrun = ["-m", "torch.distributed.run", *loopback, "--nproc-per-node=2"]
    output = python(*torchrun, ROOT / "examples/distributed.py", tmp_path).stdout
    assert output == "completed after 160 steps: 1 + 1 + 1 + 1 = 4.00\n"
    assert lt.load_run(tmp_path).epoch == 10


@pytest.mark.slow
def test_the_command_line_shares_out_its_images_and_resumes(tmp_path):
    def livetrain(*words):
        source = f"sys.exit(short_epochs(20)(command)(*{[*map(str, words)]}))"
        statuses, output = on_two_ranks(source)
        assert statuses == (0, 0), output
        return output

    for seed, lowest in enumerate([1, 0]):  # each rank's image lacks a class
        image, truth = blobs(seed)
        tifffile.imwrite(tmp_path / f"{seed}.tif", image)
        tifffile.imwrite(tmp_path / f"{seed}_mask.tif", np.where(truth == 2 * lowest, 0, truth + 1))
    run = tmp_path / "run"
    options = "train", tmp_path, tmp_path, "--sparse", "--run-dir", run, "--epochs", 1
    assert livetrain(*options).count("with 2 processes") == 1
    assert "Trained for 3 epochs" in livetrain("resume", run, "--epochs", 3)
    assert lt.load_run(run).findings == ()
    image, truth = blobs(5)
    assert (predict(load_model(run), image) == truth + 1).mean() > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("when", ["paused", "training"])
def test_a_link_that_is_cut_ends_both_ranks_with_a_finding(tmp_path, when):
    isolated = ["unshare", "--user", "--map-root-user", "--net", "sh", "-ec"]
    link = "ip link add near type veth peer name far"
    if not shutil.which("unshare") or subprocess.call([*isolated, link]):
        pytest.skip("needs network namespaces, and the ip command")
    steps = f"""
        {link}; mkfifo made moved
        unshare --net sh -ec 'echo > made; cat moved; ip link set lo up
            ip address add 192.0.2.2/24 dev far; ip link set far up
            RANK=1 GLOO_SOCKET_IFNAME=far exec "$0" "$1" {when}' "$0" "$1" &
        cat made; ip link set far netns $!; echo > moved; ip link set lo up
        ip address add 192.0.2.1/24 dev near; ip link set near up
        RANK=0 GLOO_SOCKET_IFNAME=near "$0" "$1" {when}
        wait $!
    """
    variables = os.environ | {"PYTHONPATH": str(HERE.parent)}
    words = [*isolated, steps, sys.executable, HERE / "cut_link.py"]
    ended = subprocess.run(words, cwd=tmp_path, env=variables, capture_output=True, timeout=150)
    said = [path.read_text() for path in tmp_path.glob("rank-*")]
    assert (ended.returncode, said) == (0, ["rank-lost"] * 2), ended.stderr
    saved = lt.load_run(tmp_path / "run")
    assert (saved.epoch, codes(saved)) == (1, ["rank-lost"])


def test_outside_torchrun_there_is_one_rank_and_no_group():
    with lt.process_group("cpu") as rank:
        assert rank == lt.Rank(index=0, size=1, device=torch.device("cpu"))
        with pytest.raises(lt.BadInput, match="torchrun"):
            lt.TrainingWorker(make_task(), distributed=True)


@pytest.mark.parametrize(("device", "remedy"), [("cuda:99", "each GPU"), ("gpu", "'cuda'")])
def test_a_device_that_is_not_there_is_refused(device, remedy):
    with pytest.raises(lt.BadInput, match=remedy), lt.process_group(device):
        pass
