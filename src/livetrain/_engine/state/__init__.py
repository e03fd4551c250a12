"""The live model, with its optimizers, its learning rates and its place in the data."""
