"""What a run folder keeps beside the curves, and reading it while it grows."""

import json
import random
import shutil

import pytest
from helpers import make_task, run, until_state

import livetrain as lt
from livetrain._control import History
from livetrain._runs.storage import journal


def all_of(history):
    return history.part(0), history.abandoned


def test_marks_rates_and_abandoned_curves_are_saved_and_outlast_a_resume(tmp_path):
    task = make_task(on_epoch=lambda result: result.epoch == 3 and worker.request_pause())
    with lt.TrainingWorker(task, run_dir=tmp_path) as worker:
        worker.start()
        until_state(worker, "paused")
        losses = worker.history["loss"].values
        worker.rewind(1)
        worker.set_learning_rate(0.5)
        worker.submit(lambda: worker.history.mark(2, "data", "é <b>")).result()
        with pytest.raises(lt.BadInput, match="needs a step"):
            worker.history.mark("now", "data")
    assert all_of(lt.load_run(tmp_path).history) == all_of(worker.history)
    resumed = run(make_task(), 2, run_dir=tmp_path, resume=True)
    saved = lt.load_run(tmp_path).history
    assert all_of(saved) == all_of(resumed.history)
    assert [mark for mark in saved.marks if mark.kind != "pause"] == [
        (2, "data", "é <b>"),
        (3, "rewind", "rewound from step 9"),
        (3, "rate", "learning rate 0.5"),
    ]
    assert saved.learning_rates["learning_rate"] == lt.Series(steps=(1, 4), values=(0.01, 0.5))
    (branch,) = saved.abandoned
    assert tuple(branch.curves["loss"][1]) == losses[2:]


def test_abandoned_curves_stay_small():
    history = History()
    for _ in range(20):
        history.extend({"loss": lt.Series(steps=range(1, 50_001), values=range(50_000))})
        history.rewind(0)
    steps = [branch.curves["loss"][0] for branch in history.abandoned]
    assert [(len(each) <= 1001, each[0], each[-1]) for each in steps] == [(True, 1, 50_000)] * 8


def test_a_follower_reads_each_line_and_each_checkpoint_once(tmp_path, monkeypatch):
    run(make_task(), 2, run_dir=tmp_path)
    first, size = lt.load_run(tmp_path), (tmp_path / journal.HISTORY).stat().st_size
    reader = first.follow()
    worker, lines = run(make_task(), 4, run_dir=tmp_path, resume=True), []
    decode = journal._decode_line
    monkeypatch.setattr(journal, "_decode_line", lambda text: lines.append(text) or decode(text))
    second, third = reader.read(), reader.read()
    assert b"".join(lines) == (tmp_path / journal.HISTORY).read_bytes()[size:]
    assert (all_of(third.history), third.history.generation) == (all_of(worker.history), 0)
    assert (second.snapshot() is third.snapshot(), third.snapshot().step) == (True, 12)
    assert len(first.history["loss"]) == 6
    assert lt.load_run(tmp_path, weights=False).snapshot().step == 12

    shutil.rmtree(tmp_path)
    other = run(make_task(), 5, run_dir=tmp_path)
    assert all_of(reader.read().history) == all_of(other.history)


@pytest.mark.parametrize("seed", range(3))
def test_following_gives_what_a_fresh_read_does_however_the_bytes_arrive(tmp_path, seed):
    rng, history = random.Random(seed), History()
    for _ in range(30):
        if rng.random() < 0.2:
            history.rewind(rng.randint(0, history.last_step))
        for _ in range(rng.randint(1, 3)):
            history.append(history.last_step + 1, {rng.choice("ab"): rng.random()})
        history.mark(rng.randint(0, history.last_step), "note")
        first = history.take_first_change()
        span = first, history.last_step
        line = journal.Line(*span, history.part(first), rng.random() < 0.5, history.abandoned)
        journal.append_history(tmp_path, line)
    path, follower = tmp_path / journal.HISTORY, journal.JournalReader(tmp_path, History())
    whole = path.read_bytes()
    for size in [*sorted(rng.sample(range(len(whole)), 60)), len(whole)]:
        path.write_bytes(whole[:size])
        fresh = journal.JournalReader(tmp_path, History())
        step = rng.randint(0, 20) if size < len(whole) else history.last_step
        assert follower.read(step) == fresh.read(step)
        follower.publish(step), fresh.publish(step)
        assert all_of(follower.history) == all_of(fresh.history)
    assert all_of(follower.history) == all_of(history)


@pytest.mark.parametrize("key", ["marks", "learning_rates", "epochs", "abandoned"])
def test_a_spoilt_extra_costs_no_point_of_the_curves(tmp_path, key):
    worker, path = run(make_task(), run_dir=tmp_path), tmp_path / journal.HISTORY
    lines = [json.loads(line) for line in path.read_text().split("\n") if line]
    for spoilt in (7, [[1e400, "", ""]], {"epoch": [[1], [None]]}, {"epoch": [[1], [1e400]]}, [{}]):
        path.write_text("\n".join(json.dumps(line | {key: spoilt}) for line in lines))
        saved = lt.load_run(tmp_path, weights=False)
        assert (dict(saved.history), saved.findings) == (dict(worker.history), ())
        assert list(saved.history.to_dataframe().epoch) == [1, 1, 1, 2, 2, 2]
        assert "<svg" in saved._repr_html_()
