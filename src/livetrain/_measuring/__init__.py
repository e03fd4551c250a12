"""From label images to tables and outlines, for images of any size."""
