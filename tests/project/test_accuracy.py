"""Measuring accuracy in random squares. Each network here predicts the pixels of its image."""

import json
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from cell_images import read_table, strokes_for
from scipy import ndimage

from livetrain._io.stack import Stack
from livetrain._jobs import TrainedModel
from livetrain._project import ImageLayer, accuracy_of, next_step_of
from livetrain._project.training.model import Model

Y, X = np.indices((192, 192))
TRUTH = np.uint16((1 + Y // 16 * 12 + X // 16) * ((Y % 16 - 8) ** 2 + (X % 16 - 8) ** 2 < 36))
FOUND = TRUTH * (TRUTH % 4 > 0)  # a quarter of the 144 are missed


@pytest.fixture
def start(new_user, folder, model_file, predictions):
    def start(place="folder", images=(FOUND, FOUND[::-1], FOUND[:, ::-1])):
        user = new_user()
        if place == "layers":
            user.add(ImageLayer("a", images[0]))
        else:
            if not folder.exists():
                folder.mkdir()
                for number, pixels in enumerate(images):
                    tifffile.imwrite(folder / f"{number}.tif", pixels)
            user.open(folder)
        user.do(user.bench.load_model, model_file)
        user.do(user.bench.go_to_step, "measure")
        return user

    return start


def next_square(user):
    squares = user.project.squares
    user.do(squares.go_on)
    user.until(lambda: not squares.is_on_its_way and not user.project.corrections.is_busy)
    assert user.problems == ""
    return squares.on_screen


def measure(user, count):
    """Draw the missing objects in so many squares."""
    for _ in range(count):
        if not (square := next_square(user)):
            break
        truth = [TRUTH, TRUTH[::-1], TRUTH[:, ::-1]][user.images.images.index(user.images.current)]
        for value in (x for x in np.unique(truth[square.box]) if x and not x % 4):
            y, x = np.round(ndimage.center_of_mass(truth == value))
            user.use("Redraw", (y - 4, x - 5), (y - 4, x + 5), (y + 5, x + 5), (y + 5, x - 5))
        user.do(user.project.squares.confirm)
    next_square(user)
    user.predict_all()
    return user.project.squares.accuracy(user.project.basis)


def said(user):
    return " ".join(accuracy_of(user.bench))


def test_squares_give_an_interval_that_holds_the_true_count_also_in_the_export(start, tmp_path):
    user = start()
    assert said(user) == "Accuracy has not been measured."
    assert measure(user, 3).quantities[0].true is None
    assert "Too few squares for an interval: correct 5 more" in said(user)
    accuracy = measure(user, 9)
    (_, found, true), mistakes = accuracy.quantities[0], accuracy.agreement
    assert 324 < found < true.low < 3 * 144 < true.high < 520
    assert 8 < mistakes["true"] / 12 < 17
    assert mistakes["missed"] == mistakes["true"] - mistakes["right"] > 0
    assert f"missed {mistakes['missed']}, invented 0, split 0 and merged 0" in said(user)

    rows, words = user.export(out := tmp_path / "out"), said(user)
    assert sum(int(row["count"]) for row in rows) == found
    assert sum(int(row["edited"]) for row in read_table(out / "objects.csv")) == found - 324
    count, _ = json.loads((out / "provenance.json").read_text())["accuracy"]["quantities"]
    assert count == pytest.approx({"name": "count", "found": found, **true._asdict()})
    assert accuracy_of(user.bench)[0] in (out / "report.html").read_text()

    waiting = user.project.squares.on_screen
    user.close()
    user = start()
    assert (next_square(user), said(user)) == (waiting, words)


def test_once_all_squares_are_done_the_count_is_exact(start):
    accuracy = measure(user := start("layers", [FOUND[:96, :96]]), 99)
    assert (accuracy.is_exact, accuracy.quantities[0].found) == (True, 36)
    assert "36 objects found. " in said(user)


def test_the_network_gets_nothing_of_a_square_until_the_user_says_so(start):
    user = start()
    for name in ("0.tif", "1.tif"):
        user.go_to(name)
        user.paint(strokes_for(tifffile.imread(user.images.current.file)) * (X % 48 < 9))
    worker = user.train("train")
    user.until(lambda: user.project.is_trained)
    user.do(user.training.press_main)
    before = user.run.feed.examples
    measure(user, 6)
    user.paint(1, np.s_[:, 20:23])  # also outside the squares
    user.do(user.bench.go_to_step, "paint")
    user.paint(2, user.editor.drawn.squares[-1].box)
    user.until(lambda: not user.training._feeder._unsent and "feed" not in user.bench.scheduler)
    assert (user.run.feed.examples, [x.kind for x in worker.history.marks]) == (before, ["pause"])

    user.until(lambda: user.project.scoring.curve)
    user.do(user.project.squares.ask_to_learn)
    user.answer("Learn from them")
    user.until(lambda: sum((x >> 8 == 1).sum() for x in user.learnt) > 6 * 1000)  # is empty
    user.press("undo")
    user.predict_all()
    assert (said(user), user.project.scoring.curve) == ("Accuracy has not been measured.", None)


def test_a_square_cannot_be_skipped(start):
    first = next_square(user := start())
    user.do(user.images.step, 1)
    assert next_square(user) == first
    user.press("undo")
    assert (user.project.squares.on_screen, next_square(user)) == (None, first)
    assert "each object that touches the yellow square" in next_step_of(user.bench)


@pytest.mark.parametrize("way", ["step", "another image", "close"])
def test_a_square_that_was_never_begun_holds_no_result_still(start, way):
    user = start()
    first = next_square(user)
    name = user.images.current.name
    if way == "another image":
        user.do(user.images.step, 1)
    if way == "close":
        user.close()
        user = start()
    user.do(user.bench.go_to_step, "paint")
    user.go_to(name)
    assert (user.editor.drawn.squares, user.editor.drawn.kept) == ((), None)
    user.do(user.bench.go_to_step, "measure")
    assert next_square(user) == first


@pytest.mark.parametrize("change", ["an image is swapped", "squares are dropped", "unchecked"])
def test_squares_that_are_no_longer_a_random_sample_give_no_interval(start, folder, change):
    (user := start()).go_to("2.tif")
    if change == "unchecked":
        user.press("accept")
        user.predict_all()  # or the first square may be drawn from that image too
    measure(user, 8)
    assert "the true number is" in said(user)
    if change == "an image is swapped":
        tifffile.imwrite(folder / "new.tif", FOUND.T)
        (folder / "2.tif").unlink()
        user.scan()
    else:
        first = (x for x, own in user.images.tally.squares.items() if own[0].number == 1)
        user.go_to("2.tif" if change == "unchecked" else next(first).name)
        user.press("discard")
    user.predict_all()
    assert "Too few squares for an interval: correct 8 more" in said(user)
    assert "have come or gone" in said(user)


def test_accepting_the_image_of_a_square_does_not_pass_for_a_square_with_no_mistakes(start):
    measure(user := start(), 8)
    user.go_to(next(x for x in user.images.tally.squares if x is not user.images.current).name)
    user.press("accept")
    user.predict_all()
    assert "correct 8 more" in said(user)
    assert measure(user, 9).counted >= 8


def test_the_report_counts_the_objects_that_were_deleted(start, tmp_path):
    (user := start(images=[FOUND])).do(user.bench.go_to_step, "paint")
    user.use("Delete", (8, 8))
    user.export(tmp_path / "out")
    report = " ".join((tmp_path / "out/report.html").read_text().split())
    assert "Of 107 objects, 0 differ" in report
    assert "left out 1 of the network's own" in report


def test_a_place_beside_the_squares_that_is_painted_again_later_is_learnt(start):
    square = next_square(user := start("layers"))
    row = np.s_[190 if square.start[0] < 96 else 1]
    user.paint(1, row)
    user.do(user.bench.go_to_step, "paint")
    user.paint(2, row)
    assert set(user.editor.drawn.training_labels()[row] % 256) == {2}


def test_an_object_beside_the_squares_that_is_redrawn_again_later_is_learnt(start):
    y = 184 if next_square(user := start("layers")).start[0] < 96 else 8
    learnt = []
    for step, reach in ("measure", 5), ("paint", 4):
        user.do(user.bench.go_to_step, step)
        user.use("Redraw", (y - 4, 8 - reach), (y - 4, 12), (y + 4, 12), (y + 4, 8 - reach))
        learnt.append(bool(user.editor.drawn.training_labels()[y, 8]))
    assert learnt == [False, True]


def test_a_stack_is_counted_and_measured_as_its_network_takes_it(start):
    user = start(images=[np.stack([FOUND[:48, :48]] * 5)])
    user.settings.ndim, user.settings.axes = 3, "ZYX"
    user.until(lambda: user.images.current.count)
    user.do(user.project.squares.go_on)
    user.until(lambda: "Settings > Stacks does not fit" in user.problems)
    assert (user.images.current.count, user.project.squares.is_on_its_way) == (45, False)


def test_classes_get_their_shares_and_a_new_class_opens_the_squares_again(new_user, predictions):
    user = new_user()
    user.add(ImageLayer("a", found := np.uint8(1 + (np.indices((320, 320))[1] % 32 < 8))))
    user.do(user.bench.pick_brush, 1)
    user.paint(found[0], 0)
    user.train()
    user.until(lambda: user.project.is_trained)
    truth = np.uint8(1 + (np.indices(found.shape)[1] % 32 < 16))
    for _ in range(8):
        user.paint(truth[box := next_square(user).box], box)
        user.do(user.project.squares.confirm)
    next_square(user)
    user.predict_all()
    _, (_, share, true) = user.project.squares.accuracy(user.project.basis).quantities
    assert share < true.low < 0.5 < true.high < 0.6
    assert f"Foreground covers {share:.1%}; the true share is" in said(user)
    user.do(user.project.classes.add)
    user.predict_all()
    assert said(user) == "Accuracy has not been measured."


def test_results_use_an_earlier_network_that_the_squares_show_to_be_better(
    start, tmp_path, monkeypatch
):
    class Worse(TrainedModel):
        def _as_trained(self, image):
            return Stack.of(image.read()[0] * (image.read()[0] % 2), 2)

    load = Model.load
    monkeypatch.setattr(
        Model,
        "load",
        lambda self, x: load(self, x) if x.epoch < 3 else Worse(**vars(load(self, x))),
    )
    (user := start()).paint(strokes_for(FOUND) * (Y < 40))
    user.settings.epochs = 2
    user.train("train").wait()
    measure(user, 5)
    user.train().wait()
    rows = user.export(out := tmp_path / "out")
    assert (user.run.handle.status.step, user.training.model.snapshot.step) == (8, 4)
    assert json.loads((out / "provenance.json").read_text())["model"]["step"] == 4
    assert "clearly better at step 4" in said(user)
    user.predict_all()
    assert [int(row["count"]) for row in rows] == [image.count for image in user.images.images]


def test_discard_leaves_no_square_of_the_other_stacks_setting_without_its_objects(start):
    user = start(images=[np.stack([FOUND[:64, :64]] * 5)])
    user.do(user.images.set_axes, "ZYX")
    user.do(setattr, user.settings, "ndim", 2)
    next_square(user)
    user.do(user.project.squares.confirm)
    store, options = user.images.current.store, user.settings.read_options
    (squares, shown) = store.squares(options), user.editor.drawn
    hidden = replace(shown, squares=(), held=None)  # as it is read for volumes
    store.put(options.kind, dropped := replace(hidden, kept=None), hidden)
    assert (bool(squares), store.squares(options)) == (True, ())
    store.put(options.kind, hidden, dropped)
    assert store.squares(options) == squares
