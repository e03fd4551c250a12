"""The list of a project's images."""

from collections.abc import Callable, Sequence
from typing import Any

from qtpy.QtCore import QAbstractTableModel, QModelIndex, QSize, Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QHeaderView, QTableView

from livetrain._project import FolderImages, ProjectImage, ReadOptions
from livetrain.plugin._widgets.controls import plain_tip

_COLUMNS = {"Image": 0, "State": 72, "Objects": 58}  # with their widths
_COLOURS = {
    "painted": "#3D9BD9",
    "checked": "#2EA866",
    "labelled": "#2EA866",
    "unusual": "#D9822B",
    "changed": "#D9822B",
    "problem": "#E5484D",
}
_STALE = "This count is from an earlier network, or from before your last change."
_ROW_HEIGHT = 18
_Role = Qt.ItemDataRole


class ImageTable(QTableView):
    """Only the rows in sight cost time, however many images there are."""

    def __init__(self, go_to: Callable[[ProjectImage], None]) -> None:
        super().__init__()
        self._go_to, self._rows = go_to, _Rows(self)
        self._in_sight: list[object] = []
        self._wanted: ProjectImage | None = None
        self.setModel(self._rows)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setShowGrid(False)
        self.setWordWrap(False)
        self.setTabKeyNavigation(False)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # a click leaves the keys to the viewer
        self.setStyleSheet("QHeaderView::section {padding: 0 3px}")
        self.verticalHeader().hide()
        self.verticalHeader().setMinimumSectionSize(_ROW_HEIGHT)
        self.verticalHeader().setDefaultSectionSize(max(_ROW_HEIGHT, self.fontMetrics().height()))
        header = self.horizontalHeader()
        header.setHighlightSections(False)
        header.setDefaultAlignment(Qt.AlignmentFlag.AlignLeft)
        for column, width in enumerate(_COLUMNS.values()):
            header.resizeSection(column, width)
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.selectionModel().currentRowChanged.connect(self._choose)

    def sizeHint(self) -> QSize:
        return self.minimumSizeHint()

    def minimumSizeHint(self) -> QSize:
        return QSize(0, 4 * _ROW_HEIGHT)

    def draw(self, folder: FolderImages, options: ReadOptions) -> None:
        rows = self._rows
        rows.options = options
        self.setColumnHidden(2, not options.finds_objects)
        if folder.images is not rows.images:
            rows.beginResetModel()
            self._wanted, rows.images = None, folder.images
            rows.endResetModel()
        if (wanted := folder.current) is not self._wanted and wanted in rows.images:
            self._wanted = wanted
            self.setCurrentIndex(rows.index(rows.images.index(wanted), 0))
        if (title := _summary(len(rows.images), folder.tally.checked)) != rows.title:
            rows.title = title
            rows.headerDataChanged.emit(Qt.Orientation.Horizontal, 0, 0)
        first = max(0, self.rowAt(0))
        seen = rows.images[first : first + self.height() // _ROW_HEIGHT + 1]
        if (in_sight := [rows.cells(image) for image in seen]) != self._in_sight:
            self._in_sight = [*in_sight]
            self.viewport().update()

    def _choose(self, index: QModelIndex) -> None:
        if index.isValid() and (image := self._rows.images[index.row()]) is not self._wanted:
            self._wanted = image
            self._go_to(image)


class _Rows(QAbstractTableModel):
    def __init__(self, parent: ImageTable) -> None:
        super().__init__(parent)
        self.images: Sequence[ProjectImage] = []
        self.options: Any = None
        self.title = ""

    def cells(self, image: ProjectImage) -> tuple[str, str, str]:
        return (
            image.title,
            image.state(self.options),
            f"{'~' * image.is_stale}{image.count:,}" if image.count is not None else "",
        )

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.images)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(_COLUMNS)

    def headerData(self, section: int, orientation: Any, role: int = _Role.DisplayRole) -> Any:
        is_title = orientation == Qt.Orientation.Horizontal and role == _Role.DisplayRole
        return [self.title, *list(_COLUMNS)[1:]][section] if is_title else None

    def data(self, index: QModelIndex, role: int = _Role.DisplayRole) -> Any:
        image = self.images[index.row()]
        text = self.cells(image)[index.column()]
        if role == _Role.ToolTipRole:
            stale = _STALE * (index.column() == 2 and image.is_stale)
            return plain_tip(image.problem or stale or image.warning or image.title)
        if role == _Role.ForegroundRole and index.column() == 1 and text in _COLOURS:
            return QColor(_COLOURS[text])
        return text if role == _Role.DisplayRole else None


def _summary(images: int, checked: int) -> str:
    return f"{images:,} image{'s' * (images != 1)}" + f", {checked:,} checked" * bool(checked)
