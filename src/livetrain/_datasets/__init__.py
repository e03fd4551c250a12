"""Which label file belongs to which image, and what its values mean. No torch."""
