"""The bar that appears when an earlier epoch is chosen on the curve."""

from qtpy.QtWidgets import QHBoxLayout, QLabel, QPushButton, QWidget


class RewindBar(QWidget):
    """Names the chosen epoch, and offers to go back to it."""

    def __init__(self) -> None:
        super().__init__()
        self._label = QLabel()
        self.rewind = QPushButton("Rewind")
        self.rewind.setToolTip("Go back to this epoch, and undo the training after it")
        self.dismiss = QPushButton("Close")
        self.dismiss.setToolTip("Stop looking at this epoch. This does not change the training.")
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self._label, stretch=1)
        layout.addWidget(self.rewind)
        layout.addWidget(self.dismiss)
        self.hide()

    def offer(self, epoch: int, *, can_rewind: bool) -> None:
        self._label.setText(f"Epoch {epoch}")
        self.rewind.setEnabled(can_rewind)
        self.show()
