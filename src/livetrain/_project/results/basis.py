"""What a result depends on, besides its image and the labels of that."""

from dataclasses import replace
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

from livetrain._drawing.drawn import Drawn
from livetrain._jobs import MeasureSettings
from livetrain._project.classes import ClassList
from livetrain._project.settings import ReadOptions, Settings
from livetrain._project.training.model import Model

_NOTHING = Drawn()
_standing = WeakKeyDictionary[Drawn, dict[object, Drawn]]()  # by the values of the classes


class Basis(NamedTuple):
    """The preview, the count, the list and the export all take this, and so agree.

    Attributes
    ----------
    model : Model, optional
        The project's, if it finds what the user now asks for.
    has_strokes : bool
        Whether what is painted stands in a result. Full masks do not.
    class_values : tuple of int, optional
        As in `Drawn`.
    """

    model: Model | None
    options: ReadOptions
    measuring: MeasureSettings
    has_strokes: bool
    class_values: tuple[int, ...] | None

    @classmethod
    def of(cls, settings: Settings, classes: ClassList, model: Model | None) -> Self:
        model = model if model and model.config.kind == settings.kind else None
        has_strokes = settings.sparse and not settings.makes_images
        values = classes.values_in_masks() if model and model.mask_values and has_strokes else None
        is_flat = (model.config.ndim if model else settings.ndim) != 3
        is_flat |= settings.finds_objects and settings.ndim == 2  # as its corrections then are
        measuring = MeasureSettings(
            as_objects=settings.finds_objects,
            classes=classes.for_results(values) or (tuple(model.classes) if model else ()),
            min_size=settings.min_size,
            max_size=max(settings.max_size, settings.min_size) if settings.max_size else None,
            drop_edge=settings.drop_edge,
            outlines=settings.outlines,
            slicewise=is_flat,
        )
        return cls(model, settings.read_options, measuring, has_strokes, values)

    def standing(self, drawn: Drawn | None) -> Drawn:
        """Return what stands in a result. It is the same object for as long as that stays."""
        if drawn is None or not self.has_strokes:
            return _NOTHING
        known, strokes = _standing.setdefault(drawn, {}), drawn.strokes
        new = replace(
            drawn, strokes=strokes if strokes.tiles else None, class_values=self.class_values
        )
        return known.setdefault(self.class_values, new)
