"""A project's run, and how the labels reach it."""
