"""Running ``predict`` on a copy of the model, beside training."""
