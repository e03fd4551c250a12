import csv
from html import unescape

import numpy as np
import pytest
from helpers import make_task, press, run, text_of, until_state
from PIL import Image
from plots import at_step, click_step, curves, plots_of
from qtpy.QtCore import QPoint, QPointF, Qt
from qtpy.QtWidgets import QCheckBox, QComboBox, QFileDialog, QLineEdit, QPushButton

import livetrain as lt
from livetrain.qt import TrainingPanel
from livetrain.qt._comparison import Comparison
from livetrain.qt._model.points import Points
from livetrain.qt._plot import Plot
from livetrain.qt._plot_items import Legend


@pytest.fixture
def show(qtbot):
    def show(worker, **keywords):
        qtbot.addWidget(panel := TrainingPanel(worker, **keywords))
        panel.show()
        panel.grab()  # lays the plots out
        return panel

    return show


def names_in(panel):
    return [[unescape(line.name()) for line in plot.listDataItems()] for plot in plots_of(panel)]


def legend_of(panel, text):
    return next(x for x in panel.findChildren(Legend) if x.isVisible() and text in x.text())


def with_scores():
    return run(make_task(validate=lambda model: {"loss": 2, "<b>": -1}))


def test_a_million_points_are_drawn_as_few_with_their_spike_and_their_mean():
    values = np.random.default_rng(0).normal(5, 1, 10**6)
    values[123_456], values[9] = 99, np.nan
    points = Points()
    points.extend(np.arange(10**6), values)
    line, spread = points.drawing(-np.inf, np.inf, 0.6)
    assert (len(spread[0]) < 1000, np.nanmax(spread[1])) == (True, 99)
    np.testing.assert_allclose(line[1][1:], 5, atol=0.05)
    np.testing.assert_array_equal(points.drawing(100.5, 110.5, 0).line[1], values[100:112])


def test_each_metric_has_a_plot_and_all_share_the_steps(qtbot, show):
    def ranges():
        return {tuple(plot.vb.viewRange()[0]) for plot in plots_of(panel)}

    panel = show(with_scores())
    assert names_in(panel) == [["loss", "val/loss"], ["val/<b>"], ["learning rate"]]
    assert "val/&lt;b&gt;&nbsp;-1" in text_of(panel)
    (rate,) = plots_of(panel)[2].listDataItems()
    assert (rate.xData[0], rate.xData[-1], set(rate.yData)) == (1, 6, {0.01})
    (whole,) = ranges()
    (box := plots_of(panel)[1].vb).setXRange(2, 4, padding=0)
    box.sigRangeChangedManually.emit([True, False])
    assert ranges() == {(2, 4)}
    press(qtbot, panel, "Show all")
    assert ranges() == {whole}


def test_the_read_out_and_the_log_scale(show, eventually):
    panel = show(worker := with_scores())
    plot, negative, _ = plots_of(panel)
    plot.scene().sigMouseMoved.emit(at_step(plot, 4.2))
    loss = worker.history["loss"].values
    assert f"step 4 · loss {loss[3]:.3g} · val/loss 2" in text_of(panel)
    for step in (3, 2):  # quicker than it is redrawn
        plot.scene().sigMouseMoved.emit(at_step(plot, step))
    eventually(lambda: "step 2 · loss" in text_of(panel))
    panel.findChild(QCheckBox).setChecked(True)
    np.testing.assert_allclose(plot.listDataItems()[0].yData, np.log10(loss))
    assert np.isnan(negative.listDataItems()[0].yData).all()
    panel.grab()  # a warning while it is painted fails the test


def test_values_that_are_not_finite_or_huge_leave_the_plot_usable(show):
    worker = run(make_task())
    for step, value in enumerate([np.inf, np.nan, 1e308, -1e308, 0], 7):
        worker.history.append(step, {"loss": value, "never": np.nan})
    panel = show(worker)
    for is_log in (True, False):
        panel.findChild(QCheckBox).setChecked(is_log)
        panel.grab()
        assert np.isfinite([plot.vb.viewRange() for plot in plots_of(panel)]).all()


def test_a_curve_that_is_hidden_in_the_legend_leaves_no_trace(qtbot, show):
    def blue_pixels():
        picture = plots_of(panel)[0].getViewWidget().grab().toImage()
        pixels = (picture.pixelColor(x, y) for x in range(70, 280) for y in range(20, 70))
        return sum(pixel.blue() - pixel.red() > 12 for pixel in pixels)

    worker = lt.TrainingWorker(make_task())
    worker.history.extend({"loss": lt.Series(steps=range(999), values=np.sin(np.arange(999)))})
    panel = show(worker)
    for is_shown in (True, False, True):
        assert (blue_pixels() > 0) == is_shown
        qtbot.mouseClick(legend_of(panel, "loss"), Qt.MouseButton.LeftButton, pos=QPoint(20, 8))


def test_a_click_chooses_an_epoch_and_a_rewind_leaves_a_faint_curve(
    qtbot, show, eventually, tmp_path
):
    task = make_task(on_epoch=lambda result: result.epoch == 3 and worker.request_pause())
    with lt.TrainingWorker(task, run_dir=tmp_path) as worker:
        worker.start()
        until_state(worker, "paused")
        losses, panel = worker.history["loss"].values, show(worker)
        assert f"best:&nbsp;epoch&nbsp;{worker.best_epoch}" in text_of(panel)
        assert "&nbsp;pause" in text_of(panel)
        with qtbot.waitSignal(panel.epochChosen) as chosen:
            click_step(qtbot, panel, 3.9)
        assert chosen.args == [1]
        press(qtbot, panel, "Rewind")
        eventually(lambda: "Paused · epoch 1" in text_of(panel) and "rewind" in text_of(panel))
    for each in (panel, show(lt.load_run(tmp_path))):
        kept, faint = (plot := plots_of(each)[0]).listDataItems()
        assert (tuple(kept.yData), tuple(faint.yData)) == (losses[:3], losses[2:])
        assert faint.opts["pen"].color().alpha() < 100 < kept.opts["pen"].color().alpha()
        assert plot.vb.viewRange()[0][1] >= 9
        assert "best:&nbsp;epoch&nbsp;1" in text_of(each)


def test_the_curves_are_saved_as_a_table_and_a_picture(
    qtbot, show, eventually, tmp_path, monkeypatch
):
    worker = run(make_task())
    worker.history.append(3, {"=cmd(), é": 0.5})
    panel = show(worker)
    for name, kind in [("a", "Table (*.csv)"), ("a", "Picture (*.png)"), ("nowhere/a.csv", "")]:
        monkeypatch.setattr(
            QFileDialog, "getSaveFileName", lambda *_, a=(str(tmp_path / name), kind): a
        )
        press(qtbot, panel, "Save…")
    eventually(lambda: "nowhere" in text_of(panel))
    header, *rows = csv.reader((tmp_path / "a.csv").read_text("utf-8").splitlines())
    assert header == ["step", "loss", "'=cmd(), é", "learning_rate"]
    assert [row[3] for row in rows] == ["0.01", "", "", "", "", ""]
    assert tuple(float(row[1]) for row in rows) == worker.history["loss"].values
    assert [row[2] for row in rows] == ["", "", "0.5", "", "", ""]
    with Image.open(tmp_path / "a.png") as picture:
        assert (np.asarray(picture)[..., 2].astype(int) - np.asarray(picture)[..., 0] > 100).any()


def test_of_thousands_of_metrics_a_few_are_drawn_and_any_can_be_found(qtbot, show):
    def drawn():
        return [names[0] for names in names_in(panel)]

    worker = run(make_task())
    worker.history.append(6, {f"metric {n}": n for n in range(4999)})
    panel = show(worker)
    assert drawn() == ["loss", *(f"metric {n}" for n in range(4)), "learning rate"]
    legend_of(panel, "loss").linkActivated.emit("pin")
    press(qtbot, panel, "▶")
    assert drawn() == ["loss", *(f"metric {n}" for n in range(4, 8)), "learning rate"]
    assert "5 to 8 of 4,999" in text_of(panel)
    search = next(x for x in panel.findChildren(QLineEdit) if x.placeholderText())
    search.setText("RIC 4997, 1234")
    assert drawn() == ["loss", "metric 1234", "metric 4997", "learning rate"]


def test_a_compact_panel_has_one_plot_and_a_list_of_the_others(qtbot, show):
    panel = show(with_scores(), compact=True)
    buttons = [x.text() for x in panel.findChildren(QPushButton) if x.isVisible()]
    assert buttons == ["Samples…", "…"]
    assert names_in(panel) == [["loss", "val/loss"]]
    press(qtbot, panel, "…")
    qtbot.keyClicks(panel.findChild(QComboBox), "le")
    assert names_in(panel) == [["learning rate"]]
    assert panel.minimumSizeHint().width() <= 290


def test_other_runs_are_laid_over_with_the_settings_that_differ(
    qtbot, show, eventually, tmp_path, monkeypatch
):
    def table():
        model, columns = tree.model(), range(1, tree.model().columnCount())
        rows = ([model.item(row, n).text() for n in columns] for row in range(model.rowCount()))
        return [[model.horizontalHeaderItem(n).text() for n in columns], *rows]

    same = {"best": ("loss", "min")}
    other = run(make_task(), 3, run_dir=tmp_path / "<i>", settings={"net": {"width": 8}}, **same)
    panel = show(run(make_task(), settings={"net": {"width": 4}, "note": "x"}, **same))
    for folder in (tmp_path, tmp_path / "<i>"):
        monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_, x=folder: str(x))
        press(qtbot, panel, "Compare…")
    eventually(lambda: "<i>" in curves(panel))
    assert "There is no run folder" in text_of(panel)
    assert curves(panel)["<i>"] == other.history["loss"].values
    assert "<i>" not in text_of(panel)
    tree = panel.findChild(Comparison)
    assert table() == [
        ["Run", "epochs", "net.width", "note"],
        ["this run", "2", "4", "x"],
        ["<i>", "3", "8", "—"],
    ]
    qtbot.mouseClick(tree.indexWidget(tree.model().index(1, 0)), Qt.MouseButton.LeftButton)
    eventually(lambda: list(curves(panel)) == ["loss"] and not tree.isVisible())

    unsaved = run(make_task())
    for each in (other, other, *[unsaved] * 11):  # a folder is shown once
        panel.compare(each)
    colours = {line.opts["pen"].color().name() for line in plots_of(panel)[0].listDataItems()}
    assert len(colours) == 13
    panel.clear_comparison()
    assert list(curves(panel)) == ["loss"]
    with pytest.raises(lt.BadInput, match="load_run"):
        panel.compare(other.history)


@pytest.mark.parametrize(
    "sheet",
    [
        "",
        "QWidget {background: #19232D; color: #DFE1E2}",
        "QMainWindow {background: #222} QLabel {color: white}",
        "QWidget {background: #222}",
    ],
)
def test_the_plots_are_legible_under_a_style_sheet(show, sheet):
    panel = show(run(make_task()))
    panel.setStyleSheet(sheet)
    plot = plots_of(panel)[0]
    ink = plot.getAxis("left").textPen().color().lightness()
    paper = plot.getViewWidget().grab().toImage().pixelColor(2, 2).lightness()
    assert (abs(ink - paper) > 150, ink > 127) == (True, "color" in sheet)


def test_the_plot_keeps_no_points_that_the_history_has_dropped(show):
    panel = show(worker := lt.TrainingWorker(make_task()))
    for stride in (1, 10):
        worker.history.truncate(-1)
        steps = tuple(range(0, 501, stride))
        worker.history.extend({"loss": lt.Series(steps=steps, values=steps)})
        panel._refresh()
        assert curves(panel) == {"loss": steps}


def test_values_that_are_often_nan_are_smoothed_without_those():
    values = np.where(np.arange(3000) % 5, 80.0, np.nan)
    values[2000:2100] = np.nan
    (points := Points()).extend(np.arange(3000), values)
    steps, line = points.drawing(0, 3000, 0.5).line
    np.testing.assert_allclose(line, np.where(abs(steps - 2050) < 50, np.nan, 80))


def test_the_cursor_names_the_step_of_a_run_that_has_ended_earlier(show):
    panel = show(run(make_task(), 4))
    panel.compare(run(make_task(), 1), "short")
    plot = panel.findChild(Plot)
    plot.pointedAt.connect((said := []).append)
    plot._point_at(plot._item.vb.mapViewToScene(QPointF(11, np.mean(plot._item.vb.viewRange()[1]))))
    own, other = said[0].split(" · ")[-2:]
    assert (said[0][:7], "at step" in own, other[-9:]) == ("step 11", False, "at step 3")


def test_the_chosen_epoch_can_be_rewound_to_after_training_has_dropped_it(qtbot, show, eventually):
    task = make_task(on_epoch=lambda result: result.epoch in (2, 30) and worker.request_pause())
    with lt.TrainingWorker(task, keep=3) as worker:
        worker.start()
        until_state(worker, "paused")
        click_step(qtbot, panel := show(worker), 6)
        panel._run.snapshot(2).result()  # which waits for the panel's own request
        worker.resume()
        eventually(lambda: (worker.status.state, worker.status.epoch) == ("paused", 30))
        assert 2 not in worker.checkpoints
        press(qtbot, panel, "Rewind")
        eventually(lambda: worker.status.epoch == 2)
