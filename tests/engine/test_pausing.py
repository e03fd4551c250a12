import threading

import pytest
import torch
from helpers import PATIENCE, Gate, codes, gated, in_thread, make_task, until, until_state

import livetrain as lt


def position(status):
    return status.state, status.epoch, status.step


def test_pause_returns_only_at_the_end_of_the_epoch():
    with gated(at=2) as (worker, gate):
        pause = in_thread(worker.pause)
        until_state(worker, "pausing")
        assert not pause.done()
        gate.open()
        assert position(pause.result(PATIENCE)) == ("paused", 1, 3)


def test_a_step_pause_parks_in_mid_epoch_and_publishes_a_snapshot():
    with gated(at=2) as (worker, gate):
        worker.request_pause(at="step")
        gate.open()
        assert position(worker.pause()) == ("paused", 0, 2)
        assert worker.snapshot().step == 2


@pytest.mark.parametrize("ask", ["pause", "request_pause"])
def test_a_request_before_start_parks_before_the_first_step(ask):
    with lt.TrainingWorker(make_task()) as worker:
        getattr(worker, ask)()
        worker.start()
        until_state(worker, "paused")
        assert worker.status.step == 0


@pytest.mark.parametrize("epoch", [2, 4])
def test_a_request_in_on_epoch_parks_at_that_epoch(epoch):
    task = make_task(on_epoch=lambda result: result.epoch == epoch and worker.request_pause())
    with lt.TrainingWorker(task, 4) as worker:
        worker.start()
        until_state(worker, "paused")
        assert worker.status.epoch == epoch
        worker.resume()
        assert worker.wait().outcome == "completed"


def test_a_quick_resume_is_not_lost():
    with gated(epochs=2) as (worker, gate):
        worker.request_pause()
        worker.resume()
        gate.open()
        assert worker.wait(PATIENCE).outcome == "completed"


def test_resume_withdraws_a_pause_that_is_still_waiting():
    with gated() as (worker, _):
        pause = in_thread(worker.pause)
        until_state(worker, "pausing")
        worker.resume()
        assert isinstance(pause.exception(PATIENCE), lt.PauseWithdrawn)


def test_a_time_out_removes_only_its_own_request():
    with gated() as (worker, _):
        with pytest.raises(TimeoutError):
            worker.pause(timeout=0)
        with pytest.raises(lt.PauseTimeout), worker.paused(timeout=0):
            pass
        assert worker.status.state == "running"
        worker.request_pause()
        with pytest.raises(lt.PauseTimeout):
            worker.pause(timeout=0)
        assert worker.status.state == "pausing"


def test_pause_returns_finished_if_the_run_ends_first():
    with gated() as (worker, gate):
        pause = in_thread(worker.pause)
        until_state(worker, "pausing")
        worker.stop()
        gate.open()
        assert position(pause.result(PATIENCE)) == ("finished", 0, 1)


def test_a_stream_of_pauses_cannot_starve_training():
    with lt.TrainingWorker(make_task()) as worker:
        worker.start()
        epochs = []
        for _ in range(20):
            epochs.append(worker.pause().epoch)
            worker.resume()
        assert epochs == sorted(set(epochs))


def test_an_epoch_pause_outwaits_a_step_hold():
    with gated() as (worker, gate):
        pause = in_thread(worker.pause)
        until_state(worker, "pausing")

        def hold():
            with worker.paused(at="step") as status:
                return status.step, pause.done()

        held = in_thread(hold)
        until(worker, lambda: worker._barrier._hold_queue)
        gate.open()
        assert held.result(PATIENCE) == (1, False)
        assert pause.result(PATIENCE).step == 3


@pytest.mark.parametrize("command", ["resume", "stop"])
def test_nothing_lets_training_go_on_during_a_hold(command):
    with lt.TrainingWorker(make_task()) as worker:
        worker.start()
        with worker.paused() as status:
            job = worker.submit(lambda: None)
            in_thread(getattr(worker, command)).result(PATIENCE)
            with pytest.raises(TimeoutError):
                job.result(0.05)
            assert worker.status.step == status.step
            assert worker.status.state != "finished"
        job.result(PATIENCE)


def test_holds_are_exclusive_reentrant_and_released_on_error():
    def other_hold():
        with worker.paused(timeout=0):
            pass

    def fail_in_nested_holds():
        with worker.paused(), worker.paused():
            refused = in_thread(other_hold).exception(PATIENCE)
            assert "MainThread" in str(refused)
            raise KeyError

    with lt.TrainingWorker(make_task()) as worker:
        worker.start()
        with pytest.raises(KeyError):
            fail_in_nested_holds()
        assert worker.status.state == "running"


def test_a_start_inside_a_hold_waits_for_the_hold():
    with lt.TrainingWorker(make_task(), 1) as worker:
        with worker.paused(edit=True):
            worker.start()
            until_state(worker, "paused")
            assert worker.pause().step == 0
            worker.resume()
        assert worker.wait().outcome == "completed"


@pytest.mark.parametrize("edit", [False, True])
def test_a_hold_restores_the_modes_unless_it_edits(edit):
    with lt.TrainingWorker(make_task()) as worker:
        worker.start()
        worker.pause()
        with worker.paused(edit=edit):
            worker.task.model.eval()
        assert [m.training for m in worker.task.model.modules()] == [not edit] * 6
        assert codes(worker) == []


def test_an_edit_inside_a_plain_hold_is_kept_and_published():
    with lt.TrainingWorker(make_task()) as worker:
        worker.start()
        with worker.paused():
            with worker.paused(edit=True), torch.no_grad():
                worker.task.model[0].bias.fill_(7)
                worker.task.model[1].eval()
            assert worker.snapshot().state_dict()["0.bias"][0] == 7
        assert not worker.task.model[1].training
        worker.pause()
        assert "weights-changed" not in codes(worker)


def enter_hold(worker):
    with worker.paused():
        pass


@pytest.mark.parametrize(
    "call",
    [
        lt.TrainingWorker.pause,
        lt.TrainingWorker.wait,
        lt.TrainingWorker.close,
        enter_hold,
        lambda worker: worker.submit(print).result(),
    ],
)
def test_blocking_on_the_training_thread_raises(call):
    with lt.TrainingWorker(make_task(on_epoch=lambda _: call(worker)), 1) as worker:
        worker.start()
        with pytest.raises(lt.TrainingFailed) as failure:
            worker.wait()
    assert isinstance(failure.value.__cause__, lt.WouldDeadlock)


def test_waiting_when_idle_or_inside_a_hold_raises():
    with lt.TrainingWorker(make_task()) as worker:
        for call in (worker.wait, worker.submit(lambda: None).result):
            with pytest.raises(lt.WouldDeadlock, match=r"start\(\)"):
                call()
        worker.start()
        with worker.paused():
            for call in (worker.wait, worker.submit(lambda: None).result):
                with pytest.raises(lt.WouldDeadlock, match="after the `with` block"):
                    call()


def test_a_job_runs_on_the_training_thread_even_while_paused():
    with lt.TrainingWorker(make_task()) as worker:
        worker.start()
        status = worker.pause()
        assert worker.submit(threading.current_thread).result(PATIENCE).name == "livetrain-training"
        assert isinstance(worker.submit(lambda: 1 / 0).exception(PATIENCE), ZeroDivisionError)
        assert worker.pause() == status


def test_no_pause_or_hold_is_granted_while_a_job_runs():
    with lt.TrainingWorker(make_task()) as worker:
        worker.start()
        worker.pause()
        worker.submit(gate := Gate())
        gate.wait()
        with pytest.raises(lt.PauseTimeout):
            worker.pause(timeout=0)
        with pytest.raises(lt.PauseTimeout), worker.paused(timeout=0):
            pass
        gate.open()


def test_no_pause_is_granted_while_the_thread_is_getting_ready():
    gate = Gate()
    slow = type("Slow", (), {"state_dict": gate, "load_state_dict": print})()
    with lt.TrainingWorker(make_task(state={"slow": slow})) as worker:
        worker.request_pause()
        with worker.paused():
            worker.start()
            until_state(worker, "paused")
        with pytest.raises(lt.PauseTimeout):
            worker.pause(timeout=0)
        gate.open()


def test_an_unknown_boundary_is_refused():
    with pytest.raises(lt.BadInput, match="'epoch' or 'step'"):
        lt.TrainingWorker(make_task()).request_pause(at="batch")
