"""From examples to batches, and the step that learns from them."""
