"""The two kinds of `RunHandle`: of a worker, and of a folder. Importing them loads no torch."""

from livetrain._handles.connected import ConnectedRun, as_handle, connect
from livetrain._handles.folder import FolderRun, status_of
from livetrain._handles.local import LocalRun
