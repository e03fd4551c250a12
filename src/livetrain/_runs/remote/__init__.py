"""Steering a run through its folder: the lock, the heartbeat and the commands.

It imports no torch, so that a command from the terminal is quick.
"""

from livetrain._runs.remote.claim import Claim
from livetrain._runs.remote.commands import Inbox
from livetrain._runs.remote.heartbeat import note_rewind
from livetrain._runs.remote.link import Link
from livetrain._runs.remote.liveness import Liveness
from livetrain._runs.remote.lock import FolderLock, probe_lock
