"""One worker on each rank of a process group, acting as one. See docs/distributed.md."""
