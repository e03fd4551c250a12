"""A project on the disk."""
