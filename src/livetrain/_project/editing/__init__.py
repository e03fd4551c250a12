"""Changing an image's labels: the brush, the tools, and undo."""
