"""The curves as files."""

import csv
import heapq
from itertools import groupby, repeat
from pathlib import Path

from qtpy.QtGui import QColor, QImage, QPainter, QPalette
from qtpy.QtWidgets import QGraphicsView

from livetrain._control import History, replacing

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_table(history: History, path: Path) -> None:
    """Write one row for each step and one column for each curve. Not for the GUI thread."""
    names = list(history)
    columns = (zip(*history.arrays(name, 0), repeat(n)) for n, name in enumerate(names))
    points = heapq.merge(*columns, key=lambda point: point[0])
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        # A spreadsheet would run a name that looks like a formula.
        table.writerow(["step", *("'" * name.startswith(_FORMULA_STARTS) + name for name in names)])
        for step, logged in groupby(points, key=lambda point: point[0]):
            values = {column: value for _, value, column in logged}
            table.writerow([step, *(values.get(column, "") for column in range(len(names)))])


def write_picture(plot: QGraphicsView, path: Path) -> None:
    """Write a transparent plot as it is shown, on the background that its text needs."""
    is_dark = plot.parent().palette().color(QPalette.ColorRole.WindowText).lightness() > 127
    picture = QImage(plot.size() * 2, QImage.Format.Format_RGB32)
    picture.fill(QColor("#262930" if is_dark else "white"))
    painter = QPainter(picture)
    plot.render(painter)
    painter.end()
    if not picture.save(str(path)):
        raise OSError("the folder may not be writable")
