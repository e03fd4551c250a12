"""Image files: reading them by the box with named axes, and writing them. No torch."""
