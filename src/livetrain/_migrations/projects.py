"""Bringing a project of format 1 to format 2."""

import json
import re
import shutil
from contextlib import suppress
from pathlib import Path

from livetrain._control import BadInput, replacing

_FORMAT_1 = re.compile(rb'"format":\s*1\b')  # it is found in a damaged record too


def upgrade_project(record: Path) -> None:
    """Record that all strokes are loose, and older than all corrections. Blocks.

    Then the strokes join no objects, and checked results stay as they were. The record changes
    last, so an upgrade that is interrupted is made again.
    """
    project, text = record.parent, b""
    with suppress(OSError):  # reading the record says what is wrong
        text = record.read_bytes()
    if not _FORMAT_1.search(text):
        return
    results = *project.glob("accepted-*"), *project.glob("checked-*")
    kinds = {folder.name.partition("-")[2] for folder in results}
    with suppress(Exception):  # its label files may be its results
        kinds |= {json.loads(text)["settings"]["kind"]} & {"instance", "semantic"}
    try:
        for name in ("loose", *(f"settled-{kind}" for kind in kinds)):
            for file in project.glob("strokes/*.tif"):
                (project / name).mkdir(exist_ok=True)
                with replacing(project / name / file.name) as partial:
                    shutil.copyfile(file, partial)
        with replacing(record) as partial:
            partial.write_bytes(_FORMAT_1.sub(b'"format": 2', text, count=1))
    except OSError as error:
        raise BadInput(
            f"The project {project} is from an earlier release, and could not be updated: "
            f"{error}. Make room there, or make it writable."
        ) from error
