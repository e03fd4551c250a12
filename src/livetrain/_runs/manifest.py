"""``run.json``: what makes a folder a run, and says which format it has."""

import json
import platform
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from livetrain._control import BadInput, replacing

FORMAT = 2
NAME = "run.json"
_FIELDS = {"format": int, "id": str, "created": str, "versions": dict, "settings": dict}


def read(run: Path) -> dict[str, Any]:
    """Return the manifest of a run in a format that this release knows."""
    path = run / NAME
    try:
        manifest = json.loads(path.read_bytes())
        number = int(manifest["format"])
        if number > FORMAT:
            raise BadInput(
                f"{run} is a run of format {number}, from a newer livetrain; this one reads up to "
                f"format {FORMAT}. Upgrade livetrain to open it."
            )
        for key, kind in _FIELDS.items():
            if not isinstance(manifest[key], kind) or number < 1:
                raise ValueError(f"{key} is {manifest[key]!r:.40}")
        return {key: manifest[key] for key in _FIELDS}
    except BadInput:
        raise
    except (FileNotFoundError, NotADirectoryError):
        raise BadInput(
            f"There is no run folder at {run}: it has no {NAME}. Check the path."
        ) from None
    except (OSError, ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
        raise BadInput(
            f"{path} is not a valid livetrain file ({type(error).__name__}: {error}). Restore it "
            "from a backup, or use another folder."
        ) from error


def write(run: Path, identity: str, created: str, settings: Mapping[str, Any]) -> None:
    versions = {name: version(name) for name in ("livetrain", "torch", "numpy")}
    manifest = {
        "format": FORMAT,
        "id": identity,
        "created": created,
        "versions": versions | {"python": platform.python_version()},
        "settings": dict(settings),
    }
    with replacing(run / NAME) as partial:
        partial.write_text(json.dumps(manifest, indent=1))
