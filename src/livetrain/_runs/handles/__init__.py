"""The two kinds of `RunHandle`: of a worker, and of a folder. Importing them loads no torch."""

from livetrain._runs.handles.base import RunHandle
from livetrain._runs.handles.connected import ConnectedRun, as_handle, connect
from livetrain._runs.handles.folder import FolderRun, status_of
from livetrain._runs.handles.local import LocalRun
