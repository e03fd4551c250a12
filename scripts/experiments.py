"""Do the four jobs of docs/experiments.md in a real window, check their tables, and take pictures.

    xvfb-run .venv/bin/python scripts/experiments.py DATA/assays [JOB ...]

The strokes are made from a threshold. The tables are checked against plain numpy.
"""

import os
import shutil
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import napari
import numpy as np
import pandas as pd
import tifffile
from mouse import LEFT, drag
from PIL import Image
from qtpy.QtCore import QEventLoop, QTimer
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QFileDialog, QInputDialog, QPushButton
from scipy import ndimage
from screenshots import save
from skimage.filters import threshold_otsu

from livetrain._project import on_exploring, problems_of


class User:
    def __init__(self, images, place):
        self.viewer, self.out = napari.Viewer(), place / "results"
        self.viewer.window.resize(1366, 720)
        _, self.dock = self.viewer.window.add_plugin_dock_widget("livetrain", "Live training")
        self.bench, self.form = self.dock._workbench, self.dock._form
        self.folder = shutil.copytree(
            images, place / "images", ignore=shutil.ignore_patterns("bac*")
        )
        self.dock.open_project(self.folder)
        self.until(lambda: self.project.folder and self.project.images.is_ready)

    project = property(lambda self: self.bench.project)
    explore = property(lambda self: self.form.results.explore)

    def until(self, condition):
        end = time.monotonic() + 90
        while True:
            QTimer.singleShot(30, (loop := QEventLoop()).quit)
            loop.exec()
            if condition():
                return
            assert time.monotonic() < end, (problems_of(self.bench), on_exploring(self.bench))

    def press(self, start):
        def found():
            buttons = self.dock.findChildren(QPushButton)
            return [
                x for x in buttons if x.text().startswith(start) and x.isVisible() and x.isEnabled()
            ]

        self.until(found)
        QTest.mouseClick(found()[0], LEFT)

    def join_channels(self, count):
        self.press("Yes, join them")
        images = self.project.images
        self.until(lambda: images.is_ready and images.source and len(images.source.layers) == count)

    def train(self, channel, find=lambda x: x > threshold_otsu(x), epochs=12):
        self.press("Settings…")
        ticks = self.form.settings.run.seen.ticks
        for tick in (x for n, x in enumerate(ticks) if n != channel and x.isVisible()):
            tick.click()
        self.form.settings.hide()
        pixels = self.project.images.shown.opened.stack.read()[channel]
        plane = (0,) * (pixels.ndim - 2)
        mask, strokes = find(pixels[plane].astype(float)), np.zeros(pixels.shape, np.uint8)
        depth = ndimage.distance_transform_edt(mask)
        radius = max(1, round(np.percentile(depth[mask], 80)))
        smooth = ndimage.gaussian_filter(depth, radius / 4)
        is_middle = (smooth == ndimage.maximum_filter(smooth, 2 * radius + 1)) & (
            depth > radius / 2
        )
        y, x = np.indices(mask.shape)
        strokes[plane][((y + x // 3) % 40 < 2) & ~ndimage.binary_dilation(mask, iterations=3)] = 1
        strokes[plane][ndimage.distance_transform_edt(~is_middle) <= radius / 2] = 2
        self.viewer.layers["strokes"].data_setitem(np.nonzero(strokes), strokes[strokes > 0])
        self.press("Train")
        self.until(lambda: self.dock.worker and self.dock.worker.status.epoch >= epochs)
        self.press("Stop")
        self.until(lambda: not self.project.training.is_busy)

    def open_explore(self):
        self.viewer.layers["strokes"].visible = False
        self.press("4  Export")
        self.press("Explore…")
        self.settle()

    def settle(self):
        explorer = self.project.explorer
        self.until(lambda: self.project.predictor.is_up_to_date and explorer.marking.is_up_to_date)

    def plot(self, y, x, name):
        self.settle()
        self.until(lambda: self.explore.plot.y_choice.findText(y) >= 0)
        self.explore.plot.y_choice.setCurrentText(y)
        self.explore.plot.x_choice.setCurrentText(x)
        end = time.monotonic() + 1.5
        self.until(lambda: time.monotonic() > end)
        print(on_exploring(self.bench), *problems_of(self.bench))
        window = Image.fromarray(self.viewer.window.screenshot(flash=False))
        self.explore.grab().save(str(file := self.out.with_name("explore.png")))
        both = Image.new("RGB", (window.width + self.explore.width(), window.height), "#262930")
        both.paste(window)
        both.paste(Image.open(file), (window.width, 0))
        save(both, name) if name == "explore" else both.save(
            Path(os.getenv("SHOTS", self.out.parent)) / f"{name}.png"
        )

    def export(self):
        self.out.mkdir()
        with patch.object(QFileDialog, "getExistingDirectory", lambda *_: str(self.out)):
            self.press("Export results…")
        self.until(lambda: not self.project.job)
        assert not problems_of(self.bench), problems_of(self.bench)
        return pd.read_csv(self.out / "objects.csv"), pd.read_csv(self.out / "images.csv")


def translocation(user):
    user.join_channels(2)
    user.train(1)
    user.open_explore()
    user.explore.measures.ring.setValue(4)
    QTest.keyClicks(user.explore.measures.names, "{well}-{}")
    user.plot("ratio_to_ring_1", "well", "explore")
    objects, _ = user.export()
    for name, rows in objects.groupby("image"):
        labels, signal = (
            tifffile.imread(x)
            for x in (user.out / "labels" / name, user.folder / f"Channel 1-{name}")
        )
        far, nearest = ndimage.distance_transform_edt(labels == 0, return_indices=True)
        rings = labels[*nearest] * (far > 0) * (far <= 4)
        own, around = (ndimage.mean(signal, x, rows["label"]) for x in (labels, rings))
        assert np.allclose(rows["ratio_to_ring_1"], own / around, equal_nan=True)
    print(objects.groupby("well")["ratio_to_ring_1"].agg(["count", "mean"]))


def mitosis(user):
    user.join_channels(3)
    user.train(0)
    user.open_explore()
    user.bench.do(user.project.explorer.marking.rename, 0, "dividing")
    table, marking = user.project.explorer.live.on_screen, user.project.explorer.marking
    order = table.columns["mean_intensity_d1"].argsort()
    for kind, rows in ("dividing", order[[-1, -6, -10]]), ("negative", order[[20, 120, 220]]):
        user.press(kind)
        for row in rows:
            began = time.monotonic()
            drag(user.viewer, table.points[row])
            user.until(lambda: marking.is_up_to_date)
    print(f"The last click showed after {time.monotonic() - began:.2f} s.")
    for _ in range(4):
        user.press("Next unsure")
        row = table.row_at(point := user.project.images.focus.point)
        kind = "dividing" if table.columns["mean_intensity_d1"][row] > 25 else "negative"
        if marking.kinds.names[marking.chosen] != kind:
            user.press(kind)
        user.settle()
        drag(user.viewer, point)
        user.settle()
    user.viewer.reset_view()
    user.plot("mean_intensity_d1", "mean_intensity_d0", "mitosis")
    objects, images = user.export()
    signal, labels = (
        tifffile.imread(next(x))
        for x in (user.folder.glob("*d1.tif"), user.out.glob("labels/*.tif"))
    )
    is_bright = ndimage.mean(signal, labels, objects["label"]) > 25
    print(images[["count", "count_dividing", "share_dividing"]])
    others = (is_bright != (objects["kind"] == "dividing")).sum()
    print(f"A threshold gives {is_bright.sum()}, and differs in {others}.")


def speckles(user):
    def foci(pixels):
        peaks = ndimage.gaussian_filter(pixels, 1) - ndimage.gaussian_filter(pixels, 5)
        return peaks > threshold_otsu(peaks)

    user.join_channels(2)
    user.train(1)
    for name in "foci", "first":
        (menu := user.form.training.menu.models).aboutToShow.emit()
        with patch.object(QInputDialog, "getText", lambda *_, **__: ("foci", True)):
            menu.actions()[-1 if name == "foci" else 0].trigger()
        user.until(
            lambda name=name: user.project.explorer.model == name and user.project.images.is_ready
        )
        if name == "foci":
            user.train(0, foci)
    user.until(lambda: user.project.is_trained)
    user.open_explore()
    user.plot("foci_count", "area", "speckles")
    objects, _ = user.export()
    nuclei, spots = (
        tifffile.imread(next(user.out.glob(f"{x}/*.tif"))) for x in ("labels", "inside/foci")
    )
    owners = [np.bincount(nuclei[spots == x]).argmax() for x in np.unique(spots)[1:]]
    print(
        objects[["area", "foci_count", "foci_total_area"]],
        [owners.count(x) for x in objects["label"]],
    )
    assert objects["foci_total_area"].tolist() == [
        ((nuclei == x) & (spots > 0)).sum() for x in objects["label"]
    ]


def tracks(user):
    user.train(0)
    user.open_explore()
    user.explore.measures.track.click()
    user.viewer.dims.set_current_step(0, 29)
    user.plot("mean_intensity_1", "time", "tracks")
    objects, images = user.export()
    film, labels = (tifffile.imread(x / "h2b.tif") for x in (user.folder, user.out / "labels"))
    means = [
        film[t][labels[t] == x].mean()
        for t, x in zip(objects["frame"], objects["label"], strict=True)
    ]
    assert np.allclose(objects["mean_intensity_1"], means)
    print(images[["count", "tracks", "divisions"]], sorted(objects["track"].value_counts()))


if __name__ == "__main__":
    for job in sys.argv[2:] or ("translocation", "mitosis", "speckles", "tracks"):
        with TemporaryDirectory() as place:
            os.environ["XDG_DATA_HOME"] = place
            globals()[job](user := User(Path(sys.argv[1]) / job, Path(place)))
            if worker := user.dock.worker:
                worker.close()
            user.viewer.close()
