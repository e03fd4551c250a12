"""The commands for a run that another process trains. They need no torch, so they are quick."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import livetrain as lt
from livetrain._cli.options import AsJson, RunDir, RunDirs
from livetrain._cli.terminal import describe, printable, quoted
from livetrain._control import BadInput, Outcome, RunInUse, State, Status
from livetrain._runs.handles import status_of
from livetrain._runs.remote import Link, Liveness, note_rewind


def status(runs: RunDirs, as_json: AsJson = False) -> None:
    """Say whether runs are training, paused, finished or dead, and how far they have come."""
    with ThreadPoolExecutor(64) as pool:  # a dead run on another machine takes a while to tell
        looks = [pool.submit(_look, Link(run)) for run in runs]
    rows: list[dict[str, Any]] = []
    for run, look in zip(runs, looks, strict=True):
        try:
            found, seen = look.result()
        except BadInput as error:
            typer.echo(printable(f"Error: {error}"), err=True)
            continue
        fields = {key: getattr(found, key) for key in ("state", "outcome", "epoch", "step")}
        rows.append({"run": str(run), **fields, "alive": seen.alive})
        if not as_json:
            place = f" · on {seen.beat.machine}" if seen.beat else ""
            typer.echo(printable(f"{run}: {describe(found)}{place}"))
    if as_json:
        typer.echo(json.dumps(rows, indent=1))
    if len(rows) < len(runs):
        raise typer.Exit(2)


def watch(runs: RunDirs) -> None:
    """Show the curves and findings of runs as they come, until all have ended or Ctrl+C."""
    from livetrain._cli import watching

    watching.watch(runs)


def pause(
    run: RunDir,
    at: Annotated[Literal["epoch", "step"], typer.Option(help="After which to pause.")] = "epoch",
    timeout: Annotated[float | None, typer.Option(min=0, help="Seconds to wait at most.")] = None,
) -> None:
    """Pause a run, and wait until it is parked and saved."""
    link = _link_to(run)
    link.pause(at, timeout)
    found, _ = _look(link)
    typer.echo(printable(f"{run}: {describe(found)}"))
    if found.state is State.FINISHED:
        raise BadInput("The run has ended, so there is nothing to pause.")
    typer.echo(printable(f"To go on: livetrain resume {quoted(run)}"))


def stop(run: RunDir) -> None:
    """End a run after its current step, and wait until it is saved."""
    link = _link_to(run)
    link.stop()
    link.wait(None)
    found, _ = _look(link)
    typer.echo(printable(f"{run}: {describe(found)}"))
    if found.outcome is Outcome.DEAD:
        raise typer.Exit(1)


def set_(
    run: RunDir,
    learning_rate: Annotated[float, typer.Option(help="The new rate, such as 1e-4.")],
    group: Annotated[
        int | None, typer.Option(min=0, help="Only this parameter group, counted from 0.")
    ] = None,
) -> None:
    """Change the learning rate of a run, from its next step on."""
    link = _link_to(run)
    rates = found.learning_rates if (found := link.look().status) else ()
    if group is None and len(set(rates)) > 1:
        choices = "; ".join(f"--group {n} has {rate:g}" for n, rate in enumerate(rates))
        raise BadInput(f"The learning rates differ, so say which one to set: {choices}.")
    link.set_learning_rate(learning_rate, index=group)
    typer.echo(f"The learning rate is {learning_rate:g} from the next step on.")


def rewind(
    run: RunDir, epoch: Annotated[int, typer.Argument(min=0, help="One that has a checkpoint.")]
) -> None:
    """Take a run back to an epoch, and drop its later checkpoints. fork keeps them."""
    link = _link_to(run)
    if link.settle().alive:
        link.rewind(epoch)
    else:
        from livetrain._runs.storage import rewind_in_place

        note_rewind(run, epoch, rewind_in_place(run, epoch))
    typer.echo(printable(f"{run} is back at epoch {epoch}."))
    if not _look(link)[0].rewinds_exactly:
        typer.echo("The weights and the optimizer went back. Its data and its schedule go on.")


def fork(
    run: RunDir,
    new: Annotated[Path, typer.Argument(metavar="NEW", help="A new folder for the copy.")],
    epoch: Annotated[int | None, typer.Option(min=0, help="Default: its latest state.")] = None,
) -> None:
    """Copy a run up to an epoch, to go another way from there. The run itself stays as it is."""
    copy = lt.fork(run, new, epoch)
    typer.echo(printable(f"{new} has {run} up to epoch {copy.epoch}, step {copy.step}."))
    if "recipe" in copy.settings:
        typer.echo(printable(f"To train on: livetrain resume {quoted(new)}"))
    elif "script" in copy.settings:
        typer.echo(
            "A script cannot go on from there by itself. livetrain.load_run has the weights."
        )


def wake(run: Path, *, has_options: bool) -> bool:
    """Resume a run that a live process has paused. Return False if no process has it."""
    link = Link(run)
    if not (beat := link.settle().listener):
        return False
    if has_options or beat.status.state not in (State.PAUSING, State.PAUSED):
        raise RunInUse(
            f"Another worker is writing to {run}: it is {beat.status.state} on "
            f"{printable(beat.machine)}. To train it here or with other options, first end that "
            f"with: livetrain stop {quoted(run)}"
        )
    link.resume()
    typer.echo(printable(f"{run} goes on, on {beat.machine}."))
    return True


def _link_to(run: Path) -> Link:
    link = Link(run)
    if not link.look().beat:
        lt.load_run(run, weights=False)  # says so, if it is no run folder
    return link


def _look(link: Link) -> tuple[Status, Liveness]:
    seen = link.settle()
    return seen.status or status_of(lt.load_run(link.run, weights=False), seen), seen
