"""Where the dock keeps what the user makes: in the user's data directory."""

import re
from pathlib import Path

import platformdirs


def runs_folder() -> Path:
    return _data_folder() / "runs"


def drafts_folder() -> Path:
    return _data_folder() / "drafts"


def projects_folder() -> Path:
    return _data_folder() / "projects"


def safe_name(text: str) -> str:
    """Return the start of a name, with only what any file system takes."""
    return re.sub(r"[^\w-]+", "_", text)[:40]


def _data_folder() -> Path:
    return platformdirs.user_data_path("livetrain", appauthor=False)
