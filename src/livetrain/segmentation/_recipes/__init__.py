"""The three kinds of segmentation. Only these know how they differ."""
