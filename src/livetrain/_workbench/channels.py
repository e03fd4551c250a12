"""Which layers are the channels of which image."""

from collections.abc import Sequence

from livetrain._workbench.layers import ImageLayer, Source


class ChannelGroups:
    """Remembers the layers that were used as one image, so that no other image takes them."""

    def __init__(self) -> None:
        self._sources: dict[ImageLayer, Source] = {}

    def note(self, source: Source) -> None:
        self._sources |= dict.fromkeys(source.layers, source)

    def keep_only(self, images: Sequence[ImageLayer]) -> None:
        self._sources = {x: source for x, source in self._sources.items() if x in images}

    def of(self, image: ImageLayer, images: Sequence[ImageLayer]) -> list[ImageLayer]:
        """Return the layers of an image's shape, but for those of another image."""
        alike, source = [x for x in images if x.shape == image.shape and not x.rgb], self._sources
        own = [x for x in alike if source.get(x) is source.get(image)]
        unused = [x for x in alike if x not in source]
        is_another_image = 1 < len(own) <= len(unused)  # a few more layers are more channels
        return own if is_another_image else [x for x in alike if x in own or x in unused]
