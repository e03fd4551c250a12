"""The dock in a real viewer: throughput, a smooth window, corrections, strokes and huge images.

xvfb-run .venv/bin/python benchmarks/dock.py [--minutes N]
"""

import argparse
import os
import time
from collections import defaultdict
from functools import wraps
from tempfile import TemporaryDirectory

import dask.array
import napari
import numpy as np
import torch
from paired import compare
from qtpy.QtCore import QEventLoop, Qt, QTimer

import livetrain as lt
from livetrain.plugin import LiveTraining
from livetrain.qt import TrainingPanel
from livetrain.segmentation import Example, make_task

held, running = defaultdict(list), []


def note_time(owner, name):
    """Record for how long each call of a timer slot holds the GUI thread."""
    method = getattr(owner, name)

    @wraps(method)
    def timed(self):
        began, used = time.perf_counter(), time.thread_time()
        running.append(name)
        method(self)
        running.pop()
        if not running:  # one slot may call another
            held[name].append((time.perf_counter() - began, time.thread_time() - used))

    setattr(owner, name, timed)


def until(condition, limit=120, every=20):
    """Run the event loop as napari does, asleep between events; return the seconds it took."""
    began, loop, timer = time.perf_counter(), QEventLoop(), QTimer()
    timer.timeout.connect(
        lambda: (condition() or time.perf_counter() > began + limit) and loop.quit()
    )
    timer.start(every)
    loop.exec()
    timer.stop()
    return time.perf_counter() - began


def wait(seconds):
    until(lambda: False, seconds)


def steps_per_second(worker):
    worker.resume()
    wait(0.5)
    step, began = worker.status.step, time.perf_counter()
    wait(3)
    rate = (worker.status.step - step) / (time.perf_counter() - began)
    worker.request_pause(at="step")
    wait(0.6)
    return rate


def throughput(widget, image, strokes):
    torch.set_num_threads(widget.worker.submit(torch.get_num_threads).result())
    task = make_task([Example.of(np.moveaxis(image, -1, 0), strokes)], sparse=True)
    with TemporaryDirectory() as folder, lt.TrainingWorker(task, run_dir=folder) as headless:
        headless.request_pause()
        headless.start()
        for name, every in {"off": 0, "on": 1}.items():
            widget._form.settings.preview.every.setValue(every)
            ratio = compare(
                lambda: steps_per_second(widget.worker), lambda: steps_per_second(headless), 5
            )
            print(f"throughput in the dock / headless, previews {name:4}{ratio}", flush=True)
    widget.worker.resume()


def smoothness(seconds):
    ticks, timer = [], QTimer()
    timer.setTimerType(Qt.TimerType.PreciseTimer)
    timer.timeout.connect(lambda: ticks.append(time.perf_counter()))
    timer.start(16)
    held.clear()
    wait(seconds)
    timer.stop()
    print(f"a 16 ms timer's p99 is {np.percentile(np.diff(ticks), 99) * 1e3:.0f} ms")
    for name, times in zip(
        ("by the clock", "of CPU"), 1e3 * np.concatenate([*held.values()]).T, strict=True
    ):
        p99, most = np.percentile(times, (99, 100))
        print(f"livetrain's slots take {p99:.1f} ms {name} at p99, and {most:.1f} at most")


def textures(side=512, count=12):
    """Return patches of noisy stripes, each kind with its own colour, and which kind is where."""
    rng = np.random.default_rng(0)
    kinds = rng.permutation(np.arange(64) % count).reshape(8, 8).repeat(64, 0).repeat(64, 1)
    stripes = np.sin(np.arange(side) * 2 * np.pi / rng.uniform(4, 12, count)[kinds])
    tints = rng.uniform(60, 200, (count, 3))[kinds]
    image = tints + 20 * stripes[..., None] + rng.normal(0, 15, tints.shape)
    return image.clip(0, 255).astype(np.uint8), kinds


def corrections(viewer, kinds, chosen, when):
    """Paint a stroke against the preview, and wait until 80% of that kind of patch has followed."""
    strokes, preview = viewer.layers["strokes"], viewer.layers["sample preview"]
    times = defaultdict(list)
    for kind in chosen:
        region, is_new = kinds == kind, kind % 2
        shown = np.bincount(preview.data[region]).argmax()
        label = int(strokes.data.max() + 1 if is_new else 1 + (shown == 1))
        y, x = np.argwhere(region)[0]
        strokes.data_setitem(tuple(np.mgrid[y + 30 : y + 35, x + 8 : x + 56].reshape(2, -1)), label)
        seconds = until(lambda at=region, label=label: (preview.data[at] == label).mean() > 0.8, 30)
        times["a new class" if is_new else "a correction"].append(seconds)
        wait(2)
    for name, each in times.items():
        print(f"{when}, {name} shows after {np.round(each, 1)} s", flush=True)


def strokes_show(viewer, widget, side):
    """Join some objects with a stroke, and time how long the preview takes to show that."""
    y, x = np.indices((side, side)) % 64
    masks = [(y - 32) ** 2 + (x - middle) ** 2 < 12**2 for middle in (20, 42)]
    image = np.random.default_rng(0).normal(masks[0] | masks[1], 0.2)
    lines = np.select([abs(x - 31) < 2, masks[0] | masks[1]], [3 * (abs(y - 32) < 6), 2], 1)
    start_over(viewer, widget)
    viewer.add_image(image, name="pairs")
    is_painted = (abs(y - 32) < 2) | (y == 4)
    is_painted[128:], is_painted[:, 512:] = False, False
    strokes = viewer.add_labels(np.uint8(lines * is_painted))
    widget._workbench.settings.kind = "instance"
    widget.train()
    until(lambda: "pairs preview" in viewer.layers and widget.worker.status.epoch >= 3)
    preview, rng = viewer.layers["pairs preview"], np.random.default_rng(0)
    for row, state in enumerate(("training", "paused"), 3):
        times = []
        for column in range(16):
            wait(rng.uniform(0.3, 0.5))
            top, left = 64 * (row + 2 * (column // 8)) + 30, 64 * (column % 8) + 20
            at = tuple(np.mgrid[top : top + 5, left : left + 66].reshape(2, -1))
            at = tuple(axis[at[1] < side] for axis in at)
            began = time.perf_counter()
            strokes.data_setitem(at, 2)
            until(lambda at=at: 0 < preview.data[at].min() == preview.data[at].max(), 10, 2)
            times.append(time.perf_counter() - began)
            strokes.undo()
        print(
            f"{side} x {side}, {state}: a stroke shows in the result after "
            f"{np.median(times):.2f} s, and {max(times):.2f} at most",
            flush=True,
        )
        widget.worker.pause()


def start_over(viewer, widget):
    widget.worker.stop()
    until(lambda: not widget._workbench.project.training.is_busy)
    viewer.layers.clear()
    wait(0.5)  # napari crashes Mesa if layers are replaced with no draw between


def view_change(viewer, widget, name, places):
    """Return the median time from a jump of the camera to the preview of the new view."""
    until(lambda: f"{name} preview" in viewer.layers)
    widget.worker.pause()
    viewer.scene.camera.zoom, times = 1.5, []
    layer = viewer.layers[f"{name} preview"]
    for y, x in places:
        wait(0.7)
        viewer.scene.camera.center = 0, y, x
        times.append(until(lambda at=(y, x): layer.get_value(at, world=True), 20))
    return np.median(times)


def huge(viewer, widget, image, strokes):
    for side in (2560, 20_480):
        start_over(viewer, widget)
        finest = dask.array.tile(dask.array.from_array(image), (side // 512, side // 512, 1))
        coarse = np.tile(image[::32, ::32], (side // 512, side // 512, 1))
        viewer.add_image([finest, coarse], name="huge", rgb=True)
        labels = np.zeros((side, side), np.uint8)
        labels[:512, :512] = strokes
        viewer.add_labels([labels, labels[::32, ::32]], visible=False)
        widget.train()
        places = [(400, 400), (2000, 2000), (400, 2000), (2000, 400), (1200, 1200)]
        seconds = view_change(viewer, widget, "huge", places)
        print(f"a new view of a lazy image of {side} x {side} is previewed in {seconds:.2f} s")


def long_curves():
    worker = lt.TrainingWorker(make_task([Example.of(np.eye(8), np.eye(8))]))
    steps, values = range(1, 1_000_001), np.random.default_rng(0).random(1_000_000)
    worker.history.extend({"loss": lt.Series(steps=steps, values=values)})
    panel = TrainingPanel(worker)
    panel.show()
    wait(1)
    times = []
    for step in range(50):
        worker.history.append(1_000_001 + step, {"loss": 0.5})
        began = time.perf_counter()
        panel._refresh()
        panel.repaint()
        times.append(time.perf_counter() - began)
    print(f"redrawing a million steps takes {np.median(times) * 1e3:.1f} ms")
    panel.close()


def main(minutes, only):
    note_time(LiveTraining, "_tick")
    note_time(TrainingPanel, "_poll")
    note_time(TrainingPanel, "_refresh")
    viewer, (image, kinds) = napari.Viewer(), textures()
    strokes = np.uint8((kinds + 1) * (kinds < 2) * (np.arange(512) % 32 < 3))
    viewer.window.resize(1280, 800)
    viewer.add_image(image, name="sample", rgb=True)
    viewer.add_labels(strokes.copy(), name="strokes")
    _, widget = viewer.window.add_plugin_dock_widget("livetrain", "Live training")
    widget.train()
    until(lambda: "sample preview" in viewer.layers and widget.worker.status.epoch >= 3)
    if "smoothness" in only:
        smoothness(30)
    if "throughput" in only:
        throughput(widget, image, strokes)
    if "corrections" in only:
        corrections(viewer, kinds, range(2, 6), "at first")
        wait(minutes * 60)
        corrections(viewer, kinds, range(6, 12), f"after {widget.worker.status.epoch} epochs")
    if "huge" in only:
        huge(viewer, widget, image, strokes)
    for side in (512, 1024) if "strokes" in only else ():
        strokes_show(viewer, widget, side)
    viewer.close()
    long_curves()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10, help="before the late corrections")
    parser.add_argument("--only", default="corrections smoothness throughput huge strokes")
    with TemporaryDirectory() as os.environ["XDG_DATA_HOME"]:
        main(**vars(parser.parse_args()))
