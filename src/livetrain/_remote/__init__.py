"""Steering a run through its folder: the lock, the heartbeat and the commands.

It imports no torch, so that a command from the terminal is quick.
"""

from livetrain._remote.claim import Claim
from livetrain._remote.commands import Inbox
from livetrain._remote.link import Link
from livetrain._remote.liveness import Sighting
from livetrain._remote.lock import FolderLock, probe_lock
