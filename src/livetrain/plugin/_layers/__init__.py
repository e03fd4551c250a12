"""Between napari's layers and the workbench. GUI thread only."""
