"""Qt widgets that show a worker. They need a Qt binding, but neither napari nor torch."""

from livetrain.qt._panel import TrainingPanel

__all__ = ["TrainingPanel"]
