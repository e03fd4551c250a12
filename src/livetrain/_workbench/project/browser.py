"""Going from one of a project's images to another."""

from functools import partial
from typing import TYPE_CHECKING

from livetrain._control import BadInput, SerialExecutor
from livetrain._drawing.uncertainty import Place, least_sure
from livetrain._workbench.project.images import ProjectImage
from livetrain._workbench.project.reading import Reading, UnclearAxes
from livetrain._workbench.project.shown import ShownImage

if TYPE_CHECKING:
    from concurrent.futures import Future

    from livetrain._workbench.project.project import Project


class Browser:
    """Holds one image in memory. ``shown`` follows ``wanted``, once that has been read.

    Attributes
    ----------
    focus : Place, optional
        Where on the wanted image the user is to look.
    problem : BadInput, optional
        Why the wanted image is not shown.
    """

    def __init__(self, project: "Project", first: ProjectImage) -> None:
        self.wanted = first
        self.shown: ShownImage | None = None
        self.focus: Place | None = None
        self.problem: BaseException | None = None
        self._project = project
        self._executor = SerialExecutor("livetrain-browser")
        self._loading: Future[ShownImage] | None = None
        self._asked: tuple[object, ...] = ()

    @property
    def is_ready(self) -> bool:
        return self._loading is None and self._asked == self._request

    @property
    def unclear_ndim(self) -> int:
        """How many axes the wanted file has, if it cannot be read without their names."""
        return self.problem.ndim if isinstance(self.problem, UnclearAxes) else 0

    def go_to(self, image: ProjectImage, focus: Place | None = None) -> None:
        self.wanted, self.focus = image, focus
        if self.problem:  # the user may have mended the file
            self._asked = ()
        self.poll()

    def step(self, by: int) -> None:
        images = self._project.images
        at = images.index(self.wanted) if self.wanted in images else 0
        self.go_to(images[(at + by) % len(images)])

    def go_to_least_sure(self) -> None:
        label_files = self._project.bench.settings.label_file_use
        images = [x for x in self._project.images if not (x.is_checked(label_files) or x.problem)]
        if not images:
            raise BadInput("All images are checked. Press Export results.")
        if not any(image.is_predicted for image in images):
            raise BadInput(
                "No image has been predicted yet. Paint, press Train, and wait a moment."
            )
        if not (found := least_sure(images, self.wanted)):
            for image in images:
                image.visited.clear()
            found = least_sure(images, self.wanted)
        self.go_to(*found or (images[0],))

    def reload(self) -> None:
        self._show(None)
        self._asked = ()

    def poll(self) -> None:
        project = self._project
        if project.bench.is_user_dragging or project.corrections.is_busy:
            return
        if self.shown and self.shown.opened.reading != project.reading:
            self._show(None)
        if self._loading and self._loading.done():
            loaded, self._loading = self._loading, None
            if self._asked == self._request:
                self._take(loaded)
        if self.shown and self.shown.image is self.wanted and not self._loading and self._asked:
            self._asked = self._request  # the user has come back before another image was read
        if not self._loading and self._asked != self._request:
            self._asked = self._request
            load = partial(ShownImage.load, project.reader, self.wanted, project.reading)
            self._loading = self._executor.submit(load)

    @property
    def _request(self) -> tuple[ProjectImage, Reading]:
        return self.wanted, self._project.reading

    def _take(self, loaded: "Future[ShownImage]") -> None:
        if self.shown and self.shown.image is self.wanted:  # its layers may be newer
            return
        self.problem = loaded.exception()
        self._show(None if self.problem else loaded.result())
        self.wanted.problem = str(self.problem or "")
        if self.shown:
            self._project.note_opened(self.shown.opened)

    def _show(self, shown: ShownImage | None) -> None:
        self._project.saver.save(self.shown)
        self.shown = shown
