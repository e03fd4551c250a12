"""The mouse on napari's canvas."""

from qtpy.QtCore import QPointF, Qt
from qtpy.QtGui import QMouseEvent
from qtpy.QtWidgets import QApplication

LEFT, NONE = Qt.MouseButton.LeftButton, Qt.MouseButton.NoButton


def drag(viewer, *places):
    """Send the canvas the mouse events of a drag through places in the world."""
    canvas = viewer.window._qt_viewer.canvas
    to_screen = canvas.view.scene.node_transform(canvas._scene_canvas.scene).map
    points = [QPointF(*to_screen([x, y])[:2]) for y, x in places]
    kinds = QMouseEvent.Type
    events = [(kinds.MouseButtonPress, points[0], LEFT, LEFT)]
    events += [(kinds.MouseMove, point, NONE, LEFT) for point in points[1:]]
    events += [(kinds.MouseButtonRelease, points[-1], LEFT, NONE)]
    for kind, point, pressed, held in events:
        event = QMouseEvent(kind, point, point, pressed, held, Qt.KeyboardModifier.NoModifier)
        QApplication.sendEvent(canvas.native, event)
