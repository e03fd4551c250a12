"""Strokes and corrections stand at once, and one history takes any of them back."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile
from dock_user import count

from livetrain._io.regions import whole
from livetrain._project import ImageLayer, View, count_of
from livetrain._project.editing import editor

Y, X = np.indices((40, 100))
LEFT, RIGHT, FAR = ((Y - 20) ** 2 + (X - x) ** 2 < 12**2 for x in (20, 40, 80))
OBJECTS = np.uint8(np.where(LEFT | RIGHT, 1 + (X >= 30), 3 * FAR))
ACROSS, CUT = np.s_[19:22, 18:43], [(2, 30), (38, 30)]


@pytest.fixture
def counted(tmp_path):
    """Gives the number of objects in the export, once the screen and the list agree with it."""

    def counted(user):
        (row, *_) = user.export(tmp_path / f"out {len(list(tmp_path.iterdir()))}")
        number, project = int(row["count"]), user.project

        def is_on_screen():
            for preview in project.previews:
                preview.poll(View(*[whole(preview.source.shape)] * 3))
            return project.measurements.current and count_of(user.bench).startswith(
                f"{number} object"
            )

        user.until(is_on_screen)
        if project.folder:
            user.predict_all()
            assert (user.images.current.count, user.images.current.is_stale) == (number, False)
        assert user.problems == ""
        return number

    return counted


@pytest.fixture
def start(new_user, folder, model_file, predictions):
    """Opens an image with a model, in a new window."""

    def start(place="folder", pixels=OBJECTS, **options):
        user = new_user()
        if place == "layers":
            user.add(ImageLayer("a", pixels))
        elif not folder.exists():
            folder.mkdir()
            tifffile.imwrite(folder / "a.tif", pixels, **options)
            tifffile.imwrite(folder / "b.tif", OBJECTS[::-1, ::-1])
        if place == "folder":
            user.open(folder)
        user.do(user.bench.load_model, model_file)
        user.do(user.bench.pick_brush, 1)
        return user

    return start


anywhere = pytest.mark.parametrize("place", ["folder", "layers"])


@anywhere
def test_a_stroke_binds_and_unbinds_with_no_new_prediction(
    start, place, counted, predictions, tmp_path
):
    before = (user := start(place)).preview()
    user.paint(2, ACROSS)
    after = user.preview()
    assert (count(after), counted(user)) == (2, 2)
    np.testing.assert_array_equal(after[FAR], before[FAR])
    user.do(user.project.predict_image, tmp_path / "one.tif")
    assert count(tifffile.imread(tmp_path / "one.tif")) == 2
    user.paint(0, ACROSS)
    assert (count(user.preview()), len(predictions)) == (3, 1)


def test_a_stray_label_leaves_the_strokes_standing_but_a_layer_of_masks_has_none(start, counted):
    (user := start()).paint(2, ACROSS)
    user.paint(4, (0, 0))
    assert counted(user) == 2
    user.paint(4, np.s_[:3, :20])
    assert counted(user) == 3


def test_full_masks_are_no_strokes(start, counted):
    (user := start("layers")).paint(2, ACROSS)
    user.settings.sparse = False
    assert counted(user) == 3


@anywhere
def test_the_later_of_a_stroke_and_a_correction_wins_also_on_another_day(start, place, counted):
    (user := start(place)).paint(2, ACROSS)
    user.use("Split", *CUT)  # before there is a preview
    assert (counted(user), user.editor.drawn.is_checked) == (3, False)
    np.testing.assert_array_equal(user.editor.result.data > 0, LEFT | RIGHT)
    user.close()
    user = start(place)
    assert counted(user) == 3
    user.paint(2, np.s_[15:17, 18:43])
    assert counted(user) == 2
    user.use("Split", *CUT)
    assert counted(user) == 3


@anywhere
@pytest.mark.parametrize("is_large", [False, True])
def test_each_edit_is_one_step_to_undo_and_to_redo(start, place, is_large, monkeypatch):
    def state():
        user.until(lambda: not user.editor.is_amended)
        result = user.editor.result
        return user.strokes.tolist(), result and (result.name, result.data.tolist())

    monkeypatch.setattr(editor, "_QUICK_PIXELS", 0 if is_large else 10**6)
    user, states = start(place), []
    for edit in (
        lambda: user.paint(1, np.s_[:2]),
        lambda: user.use("Merge", (20, 20), (20, 40)),
        lambda: user.use("Delete", (20, 80)),
        lambda: user.use("Redraw", (3, 55), (3, 63), (9, 63), (9, 55)),
        lambda: user.press("accept"),
        lambda: user.paint(100, np.s_[36:, :4], user.editor.result),
        lambda: user.paint(101, np.s_[36:, 8:12], user.editor.result),
        lambda: user.use("Split", *CUT),
        lambda: user.press("discard"),
    ):
        states.append(state())
        edit()
        assert (state() != states[-1], user.problems) == (True, "")
    last = state()
    if place == "folder":  # the history stays with its image
        user.go_to("b.tif")
        user.press("undo")
        user.go_to("a.tif")
    for earlier in reversed(states):
        user.press("undo")
        assert state() == earlier
    for later in (*states[1:], last):
        user.press("redo")
        assert state() == later


def test_all_that_one_drag_paints_is_one_step(start):
    user = start()
    user.bench.is_user_dragging = True
    for column in range(3):
        user.strokes[:, column] = 1
        user.do(user.images.strokes.note_edit)
    user.bench.is_user_dragging = False
    assert user.editor.drawn.strokes.unpack()[:, :3].all()
    user.press("undo")
    assert not user.strokes.any()


def test_what_is_undone_is_gone_from_the_disk_too(start):
    (user := start()).press("accept")
    for number in range(3):
        user.paint(100 + number, np.s_[36:, 6 * number : 6 * number + 4], user.editor.result)
    user.press("undo")
    user.close()
    assert np.unique(start().editor.result.data)[-2:].tolist() == [100, 101]


def test_discard_asks_first(start):
    (user := start()).press("accept")
    for answer in ("Leave it", "Drop it"):
        user.press("ask_to_discard")
        user.answer(answer)
        assert (user.states[0] == "checked", user.question) == (answer == "Leave it", None)


def test_a_stroke_on_a_checked_image_counts_until_it_is_erased(start, counted):
    (user := start()).press("accept")
    user.paint(2, ACROSS)
    assert counted(user) == 2
    user.until(lambda: count(user.editor.result.data) == 2 and user.editor.is_amended)
    user.paint(0, ACROSS)
    assert counted(user) == 3
    user.until(lambda: not user.editor.is_amended)
    user.paint(2, ACROSS)
    user.use("Delete", (20, 20))
    assert counted(user) == 1


def test_delete_paints_background(start, counted):
    (user := start()).use("Keep", (20, 80))
    user.use("Delete", (20, 80))
    np.testing.assert_array_equal(user.strokes, FAR)
    assert (counted(user), user.editor.result) == (2, None)
    user.use("Delete", (1, 1))
    assert "no object there" in user.problems


@pytest.mark.parametrize("width", [3, 5, 15])
def test_a_border_beside_a_deleted_object_does_not_bring_it_back(start, counted, width):
    (user := start()).use("Delete", (20, 40))
    user.paint(3, np.s_[10:30, 28 : 28 + width])
    assert counted(user) == 2


@anywhere
def test_strokes_for_another_task_leave_what_is_checked_as_it_is(start, place, counted):
    (user := start(place)).press("accept")
    user.do(setattr, user.settings, "kind", "semantic")
    user.paint(2, ACROSS)
    user.paint(1, FAR)
    user.do(setattr, user.settings, "kind", "instance")
    assert counted(user) == 3
    np.testing.assert_array_equal(user.editor.drawn.result(None), OBJECTS)
    user.paint(2, later := np.s_[24:26, 18:43])
    assert counted(user) == 2
    user.do(setattr, user.settings, "kind", "semantic")
    user.paint(1, later)
    user.press("undo")
    user.do(setattr, user.settings, "kind", "instance")
    assert counted(user) == 2


def test_strokes_for_another_task_leave_a_label_file_as_it_is(start, folder, counted):
    user = start()
    tifffile.imwrite(folder / "a_mask.tif", OBJECTS)
    user.do(setattr, user.settings, "kind", "semantic")
    user.scan()
    user.paint(2, ACROSS)
    user.do(setattr, user.settings, "kind", "instance")
    assert counted(user) == 3


@anywhere
def test_objects_of_slices_are_never_taken_for_volumes(start, place, counted):
    user = start(place, np.stack([OBJECTS] * 5), imagej=True, metadata={"axes": "ZYX"})
    for plane in range(5):
        user.editor.plane = (plane,)
        user.press("accept")
    user.settings.ndim = 3
    user.until(lambda: "corrected slice by slice" in user.problems)
    user.do(setattr, user.settings, "ndim", 2)
    assert (user.states[0], user.editor.drawn.is_checked, user.problems) == ("checked", True, "")
    user.press("discard")
    user.do(setattr, user.settings, "ndim", 3)
    assert (user.editor.drawn.ndim, user.problems) == (3, "")


def test_volumes_are_not_taken_apart_by_a_correction_of_one_slice(start, folder):
    user = start(pixels=np.stack([OBJECTS] * 5), imagej=True, metadata={"axes": "ZYX"})
    user.do(setattr, user.settings, "ndim", 3)
    user.use("Keep", (2, 20, 20))
    assert "The network is 2D, so its objects are no volumes" in user.problems
    model = replace(user.training.model, config=replace(user.training.model.config, ndim=3))
    user.training.current.take(model, takes_settings=False)
    user.use("Keep", (2, 20, 20))
    user.do(setattr, user.settings, "ndim", 2)
    user.until(lambda: user.images.current.count == 15)
    user.use("Merge", (2, 20, 20), (2, 20, 40))
    assert "corrected as volumes" in user.problems
    user.do(setattr, user.settings, "ndim", 3)
    np.testing.assert_array_equal(user.editor.drawn.kept.unpack() > 0, [OBJECTS == 1] * 5)


def test_a_label_file_counts_as_it_is_now_with_the_corrections_from_before(start, folder, counted):
    (user := start()).use("Keep", (20, 80))
    tifffile.imwrite(folder / "a_mask.tif", np.uint8(LEFT))
    user.scan()
    assert (user.states[0], counted(user)) == ("labelled", 2)
    tifffile.imwrite(folder / "a_mask.tif", np.uint16(OBJECTS))
    user.scan()
    assert counted(user) == 3


def test_undo_and_discard_go_back_to_the_label_file(start, folder, counted):
    (user := start()).use("Keep", (20, 80))
    tifffile.imwrite(folder / "a_mask.tif", np.uint8(LEFT))
    user.scan()
    user.use("Delete", (20, 20))
    user.press("undo")
    assert (user.states[0], counted(user)) == ("labelled", 2)
    user.press("discard")
    assert (user.states[0], counted(user)) == ("labelled", 1)


def test_a_look_from_before_a_label_file_came_does_not_count_against_it(start, folder):
    images = (user := start()).images
    early = images.reader(images.current)(user.settings.read_options)
    tifffile.imwrite(folder / "a_mask.tif", np.uint8(LEFT))
    user.scan()
    images.note_opened(images.current, early)
    assert user.states[0] == "labelled"


def test_strokes_lie_over_a_file_of_strokes_as_it_is_now(start, folder):
    def with_file(*rows):
        tifffile.imwrite(folder / "a_mask.tif", np.uint8(np.isin(Y, rows)))
        user.scan()
        return painted()

    def painted():
        return np.flatnonzero(user.strokes.any(axis=1)).tolist()

    (user := start()).do(setattr, user.settings, "label_files", "strokes")
    user.paint(1, 0)
    assert with_file(1, 2) == [0, 1, 2]
    user.paint(0, 2)
    assert with_file(2, 3) == [0, 3]
    user.do(setattr, user.settings, "label_files", "unused")
    assert painted() == [0]
    user.paint(1, 9)
    user.do(setattr, user.settings, "label_files", "strokes")
    assert with_file(0, 2, 3) == [0, 3, 9]
    user.paint(1, 11)
    assert with_file(5) == [0, 5, 9, 11]


@pytest.mark.parametrize(("in_file", "shown"), [((1, 2, 3), [1, 7]), ((2, 3), [1, 2, 3, 7])])
def test_strokes_that_have_taken_in_their_file_stay_as_they_were_and_a_later_file_is_added(
    start, folder, in_file, shown
):
    (user := start()).do(setattr, user.settings, "label_files", "strokes")
    user.paint(1, 1)
    strokes, file = user.editor.drawn.strokes, user.images.current.store.folder / "strokes.tif"
    user.close()
    strokes.write(file, {})
    tifffile.imwrite(folder / "a_mask.tif", np.uint8(np.isin(Y, in_file)))
    (user := start()).paint(1, 7)
    user.close()
    assert np.flatnonzero(start().strokes.any(axis=1)).tolist() == shown


def test_a_label_file_that_cannot_be_used_is_named_from_any_image(start, folder):
    user = start()
    tifffile.imwrite(folder / "b_mask.tif", np.uint8(LEFT[1:]))
    user.scan()
    user.predict_all()
    assert (user.states[1], user.images.tally.checked) == ("unusual", 0)
    assert "The label file of b.tif is not used" in user.status


def test_redraw_keeps_just_its_outline_also_over_strokes(start):
    (user := start()).paint(1, np.s_[19:21, 78:82])
    user.use("Redraw", (11, 71), (11, 89), (29, 89), (29, 71))
    after, square = user.preview(), np.zeros(Y.shape, bool)
    square[11:30, 71:90] = True
    np.testing.assert_array_equal(after == after[20, 80], square)
    np.testing.assert_array_equal(user.editor.result.data > 0, square)
    assert (count(after), user.strokes[FAR & ~square].all()) == (3, True)


def test_on_a_film_a_correction_and_accept_leave_the_other_frames_alone(start):
    film = np.stack([OBJECTS] * 3)
    user = start(pixels=film, imagej=True, metadata={"axes": "TYX"})
    user.use("Merge", (1, 20, 20), (1, 20, 40))
    user.use("Delete", (1, 20, 80))
    user.editor.plane = (2,)
    user.press("accept")
    user.close()
    drawn = (user := start()).editor.drawn
    assert [count(frame) for frame in drawn.result(film)] == [3, 1, 3]
    assert [count(frame) for frame in drawn.result(7 * (film == 0))] == [1, 2, 3]
    assert (user.images.tally[:2], drawn.training_labels()[0].any()) == ((0, 1), False)
    for frame in range(2):
        user.editor.plane = (frame,)
        user.press("accept")
    assert user.states[0] == "checked"


def test_a_checked_result_does_not_pass_to_new_pixels_in_the_layer(start):
    (user := start("layers")).press("accept")
    user.do(setattr, user.images.current.layer, "data", OBJECTS[:, ::-1].copy())
    assert user.editor.result is None


def test_a_correction_that_waits_is_made_on_its_own_image(start):
    first, corrections = (user := start("layers")).editor, user.project.corrections
    other = user.add(ImageLayer("b", OBJECTS[:, ::-1].copy()))
    corrections.use(first, "Keep", [(20, 80)], 1)
    corrections.accept(first)
    user.do(user.images.pick_image, other)
    np.testing.assert_array_equal(first.result.data > 0, OBJECTS > 0)


def test_of_a_large_layer_only_the_painted_box_is_read_at_once(start, monkeypatch):
    monkeypatch.setattr(editor, "_QUICK_PIXELS", 100)
    layer = (user := start()).images.strokes
    layer.data[:2, :2], layer.data[30] = 1, 2  # the second as a script would
    layer.note_edit(np.s_[0:2, 0:2])
    layer.edit_ended.emit()
    assert (user.editor.drawn.strokes.values(), user.editor.is_settled) == ([1], True)
    layer.refreshed.emit(layer)
    user.until(lambda: user.editor.drawn.strokes.values() == [1, 2])


def test_strokes_of_another_shape_are_put_back(start):
    (user := start()).paint(1, np.s_[0])
    user.images.strokes.data = np.ones((5, 5), np.uint8)
    user.do(user.images.strokes.note_edit)
    assert (user.strokes.shape, user.strokes.sum()) == (OBJECTS.shape, 100)


def test_the_preview_is_not_bound_again_while_other_images_are_worked_on(start):
    (user := start()).preview()
    basis, drawn = user.project.basis, user.project.previews.present.drawn
    for other in [replace(user.editor.drawn) for _ in range(100)]:
        basis.standing(other)
    user.bench.poll()
    assert user.project.previews.present.drawn is drawn
