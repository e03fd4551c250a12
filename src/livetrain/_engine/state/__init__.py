"""The live model with its optimizers and generators, and snapshots of it."""
