"""Getting a model's files from the Hugging Face hub, or from its cache on this machine."""

from collections.abc import Sequence
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from livetrain._control import SerialExecutor, report_progress

_REPORT_SECONDS = 0.1


class DownloadFailed(Exception):
    """Its text is the cause, in the library's words."""


def download(repository: str, commit: str, files: Sequence[str], title: str) -> Path:
    """Return the folder with these files of a commit. Blocks, and reports its progress.

    The hub is asked only for what is not in the cache.
    """
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils import tqdm

    get = partial(hf_hub_download, repository, revision=commit)
    with suppress(OSError):
        return _folder_of([get(file, local_files_only=True) for file in files])
    fraction, is_wanted = 0.0, True

    class Bar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})

        def update(self, count: float = 1) -> None:
            nonlocal fraction
            if not is_wanted:
                raise InterruptedError("The download was cancelled.")
            self.n += count
            fraction = self.n / self.total if self.total else 0.0

    # On another thread, so that a stalled connection can be cancelled too.
    working = SerialExecutor("livetrain-download").submit(
        lambda: [get(file, tqdm_class=Bar) for file in files]
    )
    try:
        while not working.done():
            report_progress(f"Downloading {title}", min(fraction, 1.0))
            wait([working], _REPORT_SECONDS)
    finally:
        is_wanted = False
    if error := working.exception():
        raise DownloadFailed(f"{str(error.__cause__ or error)[:200]}".rstrip(".")) from error
    return _folder_of(working.result())


def _folder_of(paths: Sequence[str]) -> Path:
    return Path(paths[-1]).parent
