"""Windows, macOS and other releases of torch, each stood in for at the narrowest point."""

import _thread
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from helpers import Gate, assert_same, codes, gated, make_task, run, script, state_of
from integrity.test_faulty_programs import PROGRAMS
from programs import Rig, as_script

import livetrain as lt
from livetrain._cli.terminal import quoted
from livetrain._project.messages import Messages
from livetrain.recipes import choose_device, why_no_gpu


@pytest.mark.parametrize("module", ["qt", "plugin"])
def test_on_windows_torch_is_imported_before_pyqt5(module):
    source = f"""
        class First:
            def find_spec(self, name, *_):
                if name in ("torch", "qtpy", "napari"):
                    sys.exit(print(name))

        import livetrain
        sys.meta_path.insert(0, First())
        sys.platform = "win32"
        import livetrain.{module}
    """
    assert script(source).stdout == "torch\n"


@pytest.mark.skipif(sys.platform != "linux", reason="Triton and Mesa meet on Linux")
@pytest.mark.parametrize(
    "order", ["open_gl(); import livetrain.qt", "import livetrain.qt; open_gl()"]
)
def test_triton_keeps_to_its_own_llvm(tmp_path, order):
    (tmp_path / "triton/_C").mkdir(parents=True)
    (tmp_path / "triton/__init__.py").touch()
    for number, name in enumerate(["mesa.so", "triton/_C/libtriton.so"]):
        source = f"int LLVMContextCreate() {{ return {number}; }}"
        source += "int whose() { return LLVMContextCreate(); }"
        build = ["g++", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / name]
        subprocess.run(build, input=source, text=True, check=True)
    script(f"""
        import ctypes
        sys.path.insert(0, folder := {str(tmp_path)!r})
        open_gl = lambda: ctypes.CDLL(folder + "/mesa.so", ctypes.RTLD_GLOBAL)
        {order}
        assert ctypes.CDLL(folder + "/triton/_C/libtriton.so").whose() == 1
    """)


def test_where_pyqt5_came_first_the_dock_says_what_to_do(monkeypatch):
    monkeypatch.setitem(sys.modules, "PyQt5", sys.modules.get("PyQt5", sys))
    with (messages := Messages()).reporting("start"):
        raise OSError('[WinError 1114] Error loading "torch\\lib\\c10.dll"')
    assert "pip install PyQt6" in messages.problems["start"]


@pytest.fixture
def _ctrl_c_raises():
    """A job that a shell has put in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("_ctrl_c_raises")
@pytest.mark.parametrize("blocked", ["wait", "pause", "submit", "preview"])
def test_ctrl_c_ends_a_wait_even_where_it_does_not_wake_a_lock(blocked, monkeypatch):
    def wait_and_press(condition, timeout=None):
        if threading.current_thread() is threading.main_thread() and not pressed:
            pressed.append(timeout)
            _thread.interrupt_main()  # which, like Windows, only sets a flag
        return wait(condition, timeout)

    wait, pressed, slow = threading.Condition.wait, [], Gate()
    with gated() as (worker, _):
        calls = {
            "wait": worker.wait,
            "pause": worker.pause,
            "submit": worker.submit(int).result,
            "preview": worker.preview(None, predict=slow).result,
        }
        with monkeypatch.context() as patch:
            patch.setattr(threading.Condition, "wait", wait_and_press)
            with pytest.raises(KeyboardInterrupt):
                calls[blocked]()
        slow.open()
    assert pressed[0] < 1


def test_a_rename_waits_for_a_reader_to_close_its_file(tmp_path, monkeypatch):
    def refusing_once(path, target):
        if (path := Path(path)) not in refused:
            refused.add(path)
            raise PermissionError(13, "The file is being used by another process")
        return replace(path, target)

    replace, refused = os.replace, set()
    monkeypatch.setattr(os, "replace", refusing_once)
    worker = run(make_task(), 5, run_dir=tmp_path, keep=3)
    assert (codes(worker), lt.load_run(tmp_path).checkpoints) == ([], worker.checkpoints)
    assert any("epoch-" in path.name for path in refused)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_on_windows_loaded_weights_keep_no_file_open(tmp_path, monkeypatch):
    run(make_task(), run_dir=tmp_path)
    monkeypatch.setattr("livetrain._runs.storage.codec.sys", type("sys", (), {"platform": "win32"}))
    with lt.TrainingWorker(make_task(), run_dir=tmp_path, resume=True) as worker:
        assert worker.snapshot(1).epoch == 1
        assert str(tmp_path) not in Path("/proc/self/maps").read_text()


def test_a_drive_that_refuses_chmod_takes_a_run(tmp_path, monkeypatch):
    def refuse(*arguments, **keywords):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(os, "chmod", refuse)
    assert (codes(run(make_task(), run_dir=tmp_path)), lt.load_run(tmp_path).epoch) == ([], 2)


@pytest.mark.parametrize(("platform", "text"), [("win32", '"a & b"'), ("darwin", "'a & b'")])
def test_a_path_is_quoted_for_the_platforms_shell(platform, text, monkeypatch):
    monkeypatch.setattr(sys, "platform", platform)
    assert quoted(Path("a & b")) == text


@pytest.mark.skipif(torch.accelerator.is_available(), reason="needs a machine with no GPU")
@pytest.mark.parametrize(("cuda", "words"), [(None, "has no CUDA"), ("13.0", "Update the driver")])
def test_a_gpu_that_torch_cannot_use_is_explained(cuda, words, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    assert (words in why_no_gpu(), choose_device(None).type) == (True, "cpu")
    with pytest.raises(lt.BadInput, match=words):
        choose_device("cuda")


@pytest.mark.parametrize(
    "name",
    ["_autograd._get_sequence_nr", "_current_autograd_node", "_is_fwd_grad_enabled", "_is_tracing"],
)
@pytest.mark.parametrize("guard", ["on", "trace"])
def test_a_check_whose_part_of_torch_is_missing_switches_itself_off(name, guard, monkeypatch):
    bare = run(make_task(), guard="off")
    monkeypatch.delattr(f"torch._C.{name}")
    torch.manual_seed(0)
    worker = run(make_task(), guard=guard)
    assert (codes(worker), name in worker.findings[0].message) == (["check-off"], True)
    assert_same(state_of(worker.task.model), state_of(bare.task.model))
    assert codes(run(Rig().task(PROGRAMS["log_of_a_negative"]))) == ["check-off", "non-finite"]
    assert "inplace" in str(as_script(PROGRAMS["residual_added_in_place"])[2])
