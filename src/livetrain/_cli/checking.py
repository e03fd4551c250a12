"""``livetrain check``: running a script under the guard, and saying what that has watched."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from livetrain._cli import options
from livetrain._cli.scripts import Script, announce, say, summarise
from livetrain._control import BadInput, FindingLog, Severity, check_codes

if TYPE_CHECKING:
    from livetrain._integrity import ScriptGuard, ThreadGuard

NOTHING_WATCHED = 3
"""The exit status for a script that has ended well, but has not trained."""
_REPORT = re.compile(rb'\s*(\Z|{\s*"script":)')


class _Enough(SystemExit):
    """Unwinds the script once it has taken the steps that were asked for."""


def check(
    script: options.ScriptName,
    arguments: options.ScriptArguments = None,
    is_module: options.IsModule = False,
    steps: Annotated[
        int | None, typer.Option(min=1, help="End the script after so many optimizer steps.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--json", help="Also write the findings to this file.")
    ] = None,
    ignore: options.IgnoredCodes = None,
    trace: options.Trace = False,
) -> None:
    """Run a script unchanged, and name the faults in its training. Options go before the script."""
    check_codes(ignore := ignore or [])
    program, out = Script(script, arguments or [], is_module=is_module), out and out.absolute()
    if out:
        _clear_report(out)
    guards: list[ScriptGuard] = []
    log = FindingLog(lambda: (0, guards[0].updates if guards else 0), announce, ignore)

    def attach() -> "ScriptGuard":
        from livetrain._integrity import Follower, ScriptGuard

        class Limit(Follower):
            def end_step(self, losses: Mapping[str, float]) -> None:
                if steps and guards[0].updates >= steps:
                    raise _Enough

        guards.append(ScriptGuard(log, None, Limit(), trace=trace, trace_option="--trace"))
        guards[0].start()
        return guards[0]

    ending = program.run(attach)
    for guard in guards:
        with suppress(_Enough):
            guard.finish(ending.error, is_complete=not ending.error)
    trained = [each for guard in guards for each in guard.threads if each.has_trained]
    updates, watched = sum(each.updates for each in trained), list(_watched(trained))
    _report(log, watched, updates)
    if out:
        report = {"script": script, "steps": updates, "script_status": ending.status}
        findings = list(map(asdict, log.findings))
        out.write_text(json.dumps(report | {"watched": watched, "findings": findings}, indent=1))
    has_fault = any(each.severity is not Severity.INFO for each in log.findings)
    raise typer.Exit(ending.status or int(has_fault) or NOTHING_WATCHED * (not updates))


def _clear_report(out: Path) -> None:
    """In other commands ``--json`` is a flag, so the script itself may have been given for it."""
    try:
        if out.is_file() and not _REPORT.match(out.read_bytes()):
            raise BadInput(
                f"--json would overwrite {out}, which is no report of livetrain check. Give it a "
                "new file before the script: --json findings.json SCRIPT."
            )
        out.write_text("")
    except OSError as error:
        raise BadInput(f"Cannot open {out}: {error.strerror}. Choose another file.") from error


def _watched(threads: Sequence["ThreadGuard"]) -> Iterator[dict[str, Any]]:
    for each in threads:
        yield {
            "models": {name: _size(model) for name, model in each.models.items()},
            "optimizers": [type(optimizer).__name__ for optimizer in each.optimizers],
            "backwards": each.backwards,
            "steps": each.updates,
            "epochs": each.progress.epochs,
        }


def _size(model: Any) -> int:
    return sum(p.numel() for p in model.parameters() if not hasattr(p, "materialize"))


def _report(log: FindingLog, watched: Sequence[Mapping[str, Any]], updates: int) -> None:
    if updates or log.findings:
        is_by_hand = updates and not any(each["optimizers"] for each in watched)
        kind = "updates by hand" if is_by_hand else "optimizer steps"
        summarise("check", log.findings, f" in {updates} {kind}")
    elif watched:
        say("livetrain check: no weights were updated, so training was not checked.")
    else:
        say("livetrain check: no training was seen in this process, so nothing was checked.")
    for each in watched[:8]:
        models = ", ".join(f"{name} ({size:,} weights)" for name, size in each["models"].items())
        with_ = ", ".join(each["optimizers"]) or "no optimizer, so the checks of one are off"
        say(f"  watched: {models}, with {with_}")
