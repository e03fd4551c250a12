"""Copies of the model's weights, and running ``predict`` on them beside training."""
