"""One number for each stain in all rows of a table, wherever its channel lies in a file."""

from collections.abc import Sequence

from livetrain._io.channels import find_channels


class Stains:
    """Numbers channels from 1 as they turn up.

    Channels with no name are matched by their order, and only with others that have none.
    """

    def __init__(self) -> None:
        self.names: list[str] = []

    def numbers_of(self, names: Sequence[str]) -> list[int]:
        """Return the number of each of an image's channels. A name may be empty."""
        numbers = []
        for name, index in zip(names, find_channels(names, self.names), strict=True):
            if index is None:
                self.names.append(name)
            numbers.append(len(self.names) if index is None else index + 1)
        return numbers
