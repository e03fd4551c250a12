"""Running a script as Python would, with something attached once it has imported torch."""

import builtins
import logging
import os
import runpy
import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple

from livetrain._cli.terminal import printable
from livetrain._control import BadInput, Finding, Severity

if TYPE_CHECKING:
    from livetrain._integrity import ScriptGuard

_OWN_FOLDER = f"{Path(__file__).parents[1]}{os.sep}"
_INTERRUPTED = 130


class Ending(NamedTuple):
    """A script's exit status, and the exception that has ended it, unless that was Ctrl+C."""

    status: int
    error: BaseException | None = None

    @property
    def has_failed(self) -> bool:
        return self.status not in (0, _INTERRUPTED)


class Script:
    """A file, or with ``is_module`` what ``python -m`` takes."""

    def __init__(self, name: str, arguments: Sequence[str], *, is_module: bool) -> None:
        self.command = [*["-m"] * is_module, name, *arguments]
        self.folder = Path.cwd() if is_module else Path(name).resolve().parent
        self.has_ended = False
        self._name, self._arguments = name, arguments
        try:
            self._source = None if is_module else Path(name).read_bytes()
        except OSError as error:
            raise BadInput(
                f"Cannot open {name}: {error.strerror}. Give a Python script, and put livetrain's "
                "own options before it."
            ) from error

    def run(self, attach: Callable[[], "ScriptGuard"]) -> Ending:
        """Block until the script and its threads have ended. ``attach`` starts a guard."""

        def after_import() -> None:
            from livetrain._integrity import mark_file_as_users

            mark_file_as_users(getattr(main, "__file__", None) or "")
            attach().leave_forked_children_alone()

        logger, process, main = logging.getLogger("livetrain"), os.getpid(), ModuleType("__main__")
        logger.propagate, logger.handlers = False, [logging.NullHandler()]
        after_import() if "torch" in sys.modules else sys.meta_path.insert(
            0, _AfterImport(after_import)
        )
        ending = _ending_of(lambda: self._execute(main))
        if os.getpid() != process:  # a forked child of the script has run to its end
            raise SystemExit(ending.status)
        try:
            threading._shutdown()  # type: ignore[attr-defined]  # noqa: SLF001  Python waits too.
        except KeyboardInterrupt:
            ending = Ending(_INTERRUPTED)
        self.has_ended = True
        return ending

    def _execute(self, main: ModuleType) -> None:
        """Not runpy's public way, which takes ``__main__`` away before the threads have ended."""
        vars(main).update(__builtins__=builtins)
        sys.modules["__main__"], sys.argv = main, [self._name, *self._arguments]
        sys.path[: not sys.flags.safe_path] = [str(self.folder)]
        if self._source is None:
            runpy._run_module_as_main(self._name)  # type: ignore[attr-defined]  # noqa: SLF001
            return
        file = str(Path(self._name).absolute())
        vars(main).update(__file__=file, __cached__=None)
        vars(main).update(__loader__=SourceFileLoader("__main__", file))
        exec(compile(self._source, file, "exec", dont_inherit=True), vars(main))


class _AfterImport:
    """Calls back once torch is imported. A script may set torch's environment before that."""

    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name == "torch" else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_call(module: ModuleType) -> None:
                execute(module)
                sys.meta_path.remove(self)
                self._callback()

            spec.loader.exec_module = execute_and_call
        return spec


def _ending_of(execute: Callable[[], None]) -> Ending:
    try:
        execute()
    except SystemExit as ending:
        if isinstance(ending.code, int | None):
            return Ending(ending.code or 0)
        print(ending.code, file=sys.stderr)
        return Ending(1)
    except BaseException as error:
        whole, error.__traceback__ = error.__traceback__, _without_own_frames(error.__traceback__)
        sys.excepthook(type(error), error, error.__traceback__)
        is_interrupted = isinstance(error, KeyboardInterrupt)
        return Ending(_INTERRUPTED) if is_interrupted else Ending(1, error.with_traceback(whole))
    return Ending(0)


def _without_own_frames(first: TracebackType | None) -> TracebackType | None:
    entries, kept = [], None
    while first:
        entries.append(first)
        first = first.tb_next
    for entry in reversed(entries):
        if not entry.tb_frame.f_code.co_filename.startswith(_OWN_FOLDER):
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return kept


def announce(finding: Finding) -> None:
    say(f"\n{finding}\n")


def summarise(command: str, findings: Sequence[Finding], rest: str) -> None:
    counts = {x: sum(each.severity is x for each in findings) for x in reversed(Severity)}
    found = ", ".join(f"{count} {severity}" for severity, count in counts.items() if count)
    say(f"livetrain {command}: {found or 'no findings'}{rest}.")
    for finding in findings:
        place = f" at {finding.sites[0]}" if finding.sites else ""
        layer = f" in layer {finding.layer}" * bool(finding.layer)
        say(f"  {finding.severity} [{finding.code}]{place or layer}")


def say(text: str) -> None:
    """The script's own output stays as it is, also where it has replaced ``sys.stderr``."""
    print(f"{printable(text)}\n", end="", file=sys.__stderr__, flush=True)  # ranks share the stream
