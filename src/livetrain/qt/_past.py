"""The bar that appears when an earlier epoch is chosen on the curve."""

from qtpy.QtWidgets import QHBoxLayout, QLabel, QPushButton, QWidget


class PastBar(QWidget):
    """Names the chosen epoch, and offers to go back to it."""

    def __init__(self) -> None:
        super().__init__()
        self._label = QLabel()
        self.rewind = QPushButton("Rewind")
        self.rewind.setToolTip("Go back to this epoch, and forget the training since")
        self.dismiss = QPushButton("Close")
        self.dismiss.setToolTip("Stop looking at this epoch; training is as it was")
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self._label, stretch=1)
        layout.addWidget(self.rewind)
        layout.addWidget(self.dismiss)
        self.hide()

    def offer(self, epoch: int | None, *, can_rewind: bool) -> None:
        self._label.setText(f"Epoch {epoch}")
        self.rewind.setEnabled(can_rewind)
        self.setVisible(epoch is not None)
