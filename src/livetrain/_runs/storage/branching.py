"""Going back to an earlier epoch of a run folder, with no worker: in a copy, or in place."""

import os
import shutil
from contextlib import closing
from pathlib import Path

from livetrain._control import BadInput, History, WrongState
from livetrain._runs.storage.checkpoints import SavedCheckpoint, by_epoch
from livetrain._runs.storage.folder import RunFolder
from livetrain._runs.storage.journal import Line
from livetrain._runs.storage.reading import Run, load_run


def fork(
    run_dir: str | os.PathLike[str], new_dir: str | os.PathLike[str], epoch: int | None = None
) -> Run:
    """Copy a run into a new folder, up to one of its epochs or up to its latest weights.

    The run may be training, and stays as it is. Any thread; blocks on the disk.
    """
    source, target = Path(run_dir).expanduser(), Path(new_dir).expanduser().absolute()
    run = load_run(source, weights=False)
    saved = _checkpoint_of(run, epoch)
    # Training cannot go on from weights alone, so those bring the checkpoint before them.
    resumable = [x for x in SavedCheckpoint.all_in(source) if x.resumable and x < saved]
    chosen = [saved] if saved.resumable else [*resumable[-1:], saved]
    copied = [(x, x.read_if_whole()) for x in chosen]
    if target.is_file() or (target.is_dir() and any(target.iterdir())):
        raise BadInput(f"{target} is not empty. Choose a new folder for the fork.")
    if source.resolve() in target.resolve().parents:
        raise BadInput(f"{target} lies inside the run. Choose a folder beside it.")
    history = History(None)
    history.copy_from(run.history)
    history.truncate(saved.step)
    history.mark(saved.step, "note", f"forked from {source.absolute().name}")
    origin = {"run": str(source.absolute()), "epoch": saved.epoch, "step": saved.step}
    with closing(RunFolder(target, resume=False)) as folder:
        folder.lock()
        folder.begin({**run.settings, "forked_from": origin})
        _copy_own_files(source, target)
        folder.append_history(Line(0, saved.step, history.part(0)))
        folder.write_findings([each for each in run.findings if each.step < saved.step])
        folder.write_media(history.media.entries)
        for each, trees in copied:
            if trees:
                folder.write_checkpoint((each.kind, each.epoch, each.step), trees, (), each.score())
            else:
                folder.copy_shards(each)
    return load_run(target, weights=False)


def rewind_in_place(path: Path, epoch: int) -> int:
    """Make an epoch the latest of a run that no process has, and return its step. Blocks."""
    run = load_run(path, weights=False)
    saved = _checkpoint_of(run, epoch)
    if "script" in run.settings:
        raise WrongState(
            f"The script that trained {path} has ended, and cannot go on from an earlier epoch. "
            f"To get those weights, fork the run at epoch {epoch}."
        )
    saved.verify()
    with closing(RunFolder(path, resume=True)) as folder:
        folder.lock()
        found = folder.recover()
        if any(each.run != path for each in found.checkpoints):
            raise WrongState(f"The latest state of {path} lies elsewhere. Resume the run first.")
        folder.begin({})
        (history := found.history).rewind(saved.step)
        folder.remove([each for each in folder.checkpoints() if each > saved][::-1])
        part = history.part(saved.step)
        folder.append_history(Line(saved.step, saved.step, part, abandoned=history.abandoned))
        folder.write_media(history.media.entries)
    return saved.step


def _checkpoint_of(run: Run, epoch: int | None) -> SavedCheckpoint:
    listed = SavedCheckpoint.all_in(run.path)
    if not listed:
        raise BadInput(f"{run.path} holds no weights yet. Let the run train first.")
    if epoch is None:
        return listed[-1]
    if epoch not in (kept := by_epoch(listed)):
        raise BadInput(f"There is no checkpoint of epoch {epoch!r}. Choose one of {[*kept]}.")
    return kept[epoch]


def _copy_own_files(source: Path, target: Path) -> None:
    """Copy what a program keeps in its run folder, as the dock does its strokes."""
    for path in source.iterdir():
        if not (path.is_symlink() or RunFolder.is_own(path)):
            if path.is_dir():
                shutil.copytree(path, target / path.name, symlinks=True)
            else:
                shutil.copy(path, target)
