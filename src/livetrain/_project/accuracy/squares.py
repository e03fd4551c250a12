"""The user's way through the random squares, and what they say so far."""

import zlib
from dataclasses import replace
from functools import partial

import numpy as np

from livetrain._accuracy import (
    Accuracy,
    can_have_squares,
    choose_image,
    draw_square,
    estimate,
    pool_of,
)
from livetrain._control import BadInput
from livetrain._drawing.drawn import Drawn
from livetrain._drawing.editing import Labels
from livetrain._drawing.holding_out import released
from livetrain._drawing.squares import Square
from livetrain._project.classes import ClassList
from livetrain._project.editing.corrections import Corrections
from livetrain._project.images.image import ImageSource, ProjectImage
from livetrain._project.messages import Messages
from livetrain._project.results.basis import Basis
from livetrain._project.results.jobs import Job
from livetrain._project.scheduler import Scheduler

KEY = "square"


class Squares:
    """One square at a time is open. None can be skipped, or the rest would not be random.

    Attributes
    ----------
    is_wanted : bool
        Whether the user waits for the next square.
    visits : int
        Counts the times that the user has been sent to one.
    """

    def __init__(
        self,
        images: ImageSource,
        classes: ClassList,
        corrections: Corrections,
        scheduler: Scheduler,
        messages: Messages,
        name: str,
    ) -> None:
        self.is_wanted, self.visits = False, 0
        self._images, self._corrections = images, corrections
        self._scheduler, self._messages = scheduler, messages
        self._seed, self._classes = zlib.crc32(name.encode(errors="replace")), classes
        self._drawn: tuple[ProjectImage, Square, Labels] | None = None  # until that is on screen
        self._estimated: tuple[list[object], Accuracy] | None = None

    @property
    def is_on_its_way(self) -> bool:
        return self.is_wanted or KEY in self._scheduler

    @property
    def on_screen(self) -> Square | None:
        """The square that the user is to correct, if it is in the image on screen."""
        own = editor.drawn.squares if (editor := self._images.editor) else ()
        return next(filter(self._is_open, own), None)

    @property
    def held_out(self) -> dict[ProjectImage, list[Square]]:
        """The confirmed squares that the network has not learnt from."""
        found = self._images.tally.squares.items()
        held = {x: [y for y in own if y.is_held_out and not self._is_open(y)] for x, own in found}
        return {image: own for image, own in held.items() if own}

    @property
    def uncounted(self) -> int:
        """How many images have yet to be predicted for the first time."""
        return sum(not (x.is_surveyed or x.problem) for x in self._images.with_results)

    def accuracy(self, basis: Basis) -> Accuracy:
        figures = [image.figures for image in self._images.with_results if image.figures]
        if not self._estimated or self._estimated[0] != figures:
            self._estimated = [*figures], estimate(figures, as_objects=basis.options.finds_objects)
        return self._estimated[1]

    def go_on(self) -> None:
        """Go to the square that is open, or else draw one."""
        self.is_wanted = True

    def confirm(self) -> None:
        """All in the square on screen is right. The next one comes."""
        if (
            not self.is_on_its_way
            and (editor := self._images.editor)
            and (square := self.on_screen)
        ):
            done = replace(square, confirmed_with=max(1, len(self._classes.for_results(None))))
            self._corrections.confirm_square(editor, done)
            self.go_on()

    def cancel(self) -> None:
        self._scheduler.cancel(KEY)
        self.is_wanted, self._drawn = False, None

    def withdraw(self) -> None:
        """Take back a square that the user has not begun, or its result would stand still for good.

        It is drawn again when the user goes on measuring.
        """
        self.cancel()
        for editor in self._images.editors:
            self._corrections.withdraw_square(editor)
        for image in list(self._images.tally.squares):
            if not image.editor and image.history and (history := image.history[1]).has_new_square:
                self._images.change_labels(image, partial(_instead, history.past[-1]))

    def ask_to_learn(self) -> None:
        text = (
            "If the network learns from the squares, they no longer say how right it is. You then "
            "have to measure again."
        )
        self._messages.confirm(text, "Learn from them", self._release, "Leave them")

    def _release(self) -> None:
        self.withdraw()
        for image, squares in self.held_out.items():
            self._images.change_labels(image, partial(released, squares=squares))

    def go_further(self, basis: Basis, device: str | None) -> None:
        """Take the next step towards the square that `is_wanted`."""
        if self._corrections.is_busy or KEY in self._scheduler:
            return
        images = self._images
        every = ((x, images.tally.squares.get(x, ())) for x in images.with_results)
        waiting = ((x, y) for x, own in every if x.figures for y in own if self._is_open(y))
        if self._drawn:
            self._add_if_shown(*self._drawn)
        elif not (basis.model and basis.model.snapshot):
            self.cancel()
            raise BadInput("There is no result to measure yet. Paint, and press Train.")
        elif self.uncounted or not images.is_ready:
            return
        elif found := next(waiting, None):
            self.is_wanted, self.visits = False, self.visits + 1
            images.go_to(found[0])
        else:
            self._draw(Job(basis, device))

    def _is_open(self, square: Square) -> bool:
        return square.is_held_out and not square.is_confirmed(len(self._classes.for_results(None)))

    def _draw(self, job: Job) -> None:
        """Undoing a square and drawing again gives the same one, unless the result has changed."""
        images = [image for image in self._images.with_results if image.figures]
        squares = [self._images.tally.squares.get(image, ()) for image in images]
        numbers = [each.number for own in squares for each in own]
        figures = [image.figures for image in images if image.figures]
        pool = pool_of([x.digest for x in figures], numbers, sum(x.accepted for x in figures))
        number = 1 + max(numbers, default=0)
        rng, options = np.random.default_rng([self._seed, number]), job.basis.options
        weights = [image.weight for image in images]
        if not (choice := choose_image(weights, squares, pool, options.finds_objects, rng)):
            self.cancel()
            self._messages.note("No square is left to draw.")
            return
        read = self._images.reader(image := images[choice.number])

        def draw() -> tuple[Square | None, Labels]:
            stack, drawn = (opened := read(options)).stack, opened.drawn
            if not can_have_squares(stack, drawn, job.basis.measuring):
                raise BadInput(
                    "Settings > Stacks does not fit this network or these images. Change it back "
                    "to measure, or train a new network."
                )
            labels = job.predict(stack)
            labels = self._classes.classes_in(labels) if job.basis.class_values else labels
            result = drawn.result(labels)
            return draw_square(result, drawn, stack.anisotropy, choice, number, rng), labels

        def go_there(found: tuple[Square | None, Labels]) -> None:
            self.is_wanted, (square, labels) = True, found
            if square:
                self._drawn = image, square, labels
                self._images.go_to(image)
            else:  # the rest of it is checked
                image.weight = image.weight._replace(content=0, pixels=0)

        self.is_wanted = False  # if it fails, it is not tried again and again
        self._scheduler.submit(KEY, draw, go_there)

    def _add_if_shown(self, image: ProjectImage, square: Square, predicted: Labels) -> None:
        if self._images.current is not image or image.problem:
            self.cancel()
        elif self._images.is_ready:
            self.cancel()
            self._corrections.add_square(self._images.editor_for_tools(), square, predicted)
            self.visits += 1


def _instead(new: Drawn, _: Drawn) -> Drawn:
    return new
