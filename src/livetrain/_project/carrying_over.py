"""What a project takes over from an earlier one, or from a model file, besides labels."""

from collections.abc import Callable

from livetrain._measuring.kinds import Kinds
from livetrain._project.classes import ClassList
from livetrain._project.messages import Messages
from livetrain._project.settings import OF_RESULTS, OF_TABLES, ProjectSettings, Settings
from livetrain._project.storage.record import ProjectRecord
from livetrain.recipes import list_recipes


class CarryOver:
    """It never takes the place of what the user has chosen here.

    ``is_untouched`` says whether this project has neither labels nor a model yet.
    """

    def __init__(
        self,
        record: ProjectRecord,
        settings: Settings,
        classes: ClassList,
        messages: Messages,
        is_untouched: Callable[[], bool],
    ) -> None:
        self._record, self._settings, self._classes = record, settings, classes
        self._messages, self._is_untouched = messages, is_untouched
        self._has_taken_marks = False

    def take_task(self, earlier: ProjectRecord) -> None:
        """Let strokes that come back keep their meaning."""
        settings = self._settings
        if (saved := earlier.settings) and self._is_untouched():
            if settings.kind == ProjectSettings().kind:
                settings.kind = saved.kind if saved.kind in list_recipes() else settings.kind
                self._classes.reset(earlier.classes, earlier.mask_values)
            settings.take_unchanged(saved, [*OF_RESULTS, *OF_TABLES])
        now = {each.value: each.name for each in self._classes.all}
        for each in earlier.classes.get(settings.kind, ()):
            if (name := now.get(each.value, each.name)) != each.name:
                self._messages.note(
                    f"On the image that is back, {name} was named {each.name}. Check its labels."
                )

    def take_explored(self, earlier: ProjectRecord, key: str) -> None:
        """Take an image's region; and the marks of all images, but only once."""
        record = self._record
        if key in earlier.regions:
            record.regions = {key: earlier.regions[key]} | record.regions
        if earlier.kinds.marks and not (record.kinds.marks or self._has_taken_marks):
            record.kinds, self._has_taken_marks = earlier.kinds, True
            self._settings.take_unchanged(earlier.settings or ProjectSettings(), OF_TABLES)

    def take_kinds(self, kinds: Kinds) -> None:
        """Take those of a model file."""
        if not self._record.kinds.marks:  # if they need another ring, judging them says so
            self._record.kinds, self._settings.ring = kinds, self._settings.ring or kinds.ring
        elif self._record.kinds != kinds:
            self._messages.note("The model has kinds of its own, but your marks are used.")
