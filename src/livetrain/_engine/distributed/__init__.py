"""One worker on each rank of a process group, acting as one. See docs/distributed.md.

`team` is imported only where it is needed, since torch may be built without distributed support.
"""

from livetrain._engine.distributed.joining import Rank, group_of, process_group

__all__ = ["Rank", "group_of", "process_group"]
