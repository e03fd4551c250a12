import csv

import numpy as np
import pyqtgraph as pg
import pytest
from helpers import make_task, press, run, text_of, until_state
from PIL import Image
from qtpy.QtCore import QPointF, Qt
from qtpy.QtWidgets import QCheckBox, QFileDialog, QLineEdit

import livetrain as lt
from livetrain._control import History, Series
from livetrain.qt import TrainingPanel
from livetrain.qt._curves import Curves
from livetrain.qt._points import Points


@pytest.fixture
def show(qtbot):
    def show(worker):
        qtbot.addWidget(panel := TrainingPanel(worker))
        panel.show()
        panel.grab()  # lays the plot out
        return panel, panel.findChild(pg.PlotWidget)

    return show


def at_step(plot, step):
    box = plot.getPlotItem().vb
    return box.mapViewToScene(QPointF(step, np.mean(box.viewRange()[1])))


def test_a_million_points_are_drawn_as_few_with_their_spike_and_their_mean():
    values = np.random.default_rng(0).normal(5, 1, 10**6)
    values[123_456], values[9] = 99, np.nan
    points = Points()
    points.extend(np.arange(10**6), values)
    line, spread = points.drawing(-np.inf, np.inf, 0.6)
    assert (len(spread[0]) < 1000, np.nanmax(spread[1])) == (True, 99)
    np.testing.assert_allclose(line[1][1:], 5, atol=0.05)
    np.testing.assert_array_equal(points.drawing(100.5, 110.5, 0).line[1], values[100:112])


def test_the_read_out_and_the_log_scale(show):
    worker = run(make_task(validate=lambda model: {"<b>": -1}))
    panel, plot = show(worker)
    plot.scene().sigMouseMoved.emit(at_step(plot, 4.2))
    loss = worker.history["loss"].values
    assert f"step 4 · loss {loss[3]:.3g} · val/&lt;b&gt; -1" in text_of(panel)
    panel.findChild(QCheckBox).setChecked(True)
    drawn, negative = (item.yData for item in plot.getPlotItem().listDataItems())
    np.testing.assert_allclose(drawn, np.log10(loss))
    assert np.isnan(negative).all()


def test_a_click_chooses_the_nearest_kept_epoch_to_rewind_to(qtbot, show, eventually):
    task = make_task(on_epoch=lambda result: result.epoch == 3 and worker.request_pause())
    with lt.TrainingWorker(task) as worker:
        worker.start()
        until_state(worker, "paused")
        worker.set_learning_rate(0.5)
        panel, plot = show(worker)
        eventually(lambda: "rate" in text_of(panel) and "pause" in text_of(panel))
        with qtbot.waitSignal(panel.epochChosen) as chosen:
            place = plot.mapFromScene(at_step(plot, 3.9))
            qtbot.mouseClick(plot.viewport(), Qt.MouseButton.LeftButton, pos=place)
        assert chosen.args == [1]
        press(qtbot, panel, "Rewind")
        eventually(lambda: "Paused · epoch 1" in text_of(panel) and "rate" not in text_of(panel))


def test_the_curves_are_saved_as_a_table_and_a_picture(
    qtbot, show, eventually, tmp_path, monkeypatch
):
    worker = run(make_task())
    worker.history.append(3, {"=cmd(), é": 0.5})
    panel, _ = show(worker)
    for name, kind in [("a", "Table (*.csv)"), ("a", "Picture (*.png)"), ("nowhere/a.csv", "")]:
        monkeypatch.setattr(
            QFileDialog, "getSaveFileName", lambda *_, a=(str(tmp_path / name), kind): a
        )
        press(qtbot, panel, "Save…")
    eventually(lambda: "nowhere" in text_of(panel))
    header, *rows = csv.reader((tmp_path / "a.csv").read_text("utf-8").splitlines())
    assert header == ["step", "loss", "'=cmd(), é"]
    assert tuple(float(row[1]) for row in rows) == worker.history["loss"].values
    assert [row[2] for row in rows] == ["", "", "0.5", "", "", ""]
    with Image.open(tmp_path / "a.png") as picture:
        assert (np.asarray(picture)[..., 2].astype(int) - np.asarray(picture)[..., 0] > 100).any()


def test_of_thousands_of_curves_a_few_are_drawn_and_any_can_be_found(show):
    def drawn():
        return [item.name() for item in plot.getPlotItem().listDataItems()]

    worker = run(make_task())
    worker.history.append(6, {f"metric {n}": n for n in range(4998)} | {"val/loss": 1})
    panel, plot = show(worker)
    assert drawn() == ["loss", "val/loss", *(f"metric {n}" for n in range(5))]
    assert (len(plot.getPlotItem().legend.items), "7 of 5,000" in text_of(panel)) == (7, True)
    panel.findChild(QLineEdit).setText("RIC 4997")
    assert (drawn(), len(plot.getPlotItem().legend.items)) == (["metric 4997"], 1)


def test_the_plot_keeps_no_points_that_the_history_has_dropped(qtbot):
    history, curves = History(), Curves()
    qtbot.addWidget(curves)
    for stride in (1, 10):
        history.truncate(-1)
        steps = tuple(range(0, 5001, stride))
        history.extend({"loss": Series(steps=steps, values=steps)})
        curves.read(history, {}, ())
        assert len(curves._curves["loss"].points) == len(steps)
