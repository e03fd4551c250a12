"""Spoil one field of a stored run at a time. Each reader must work, or refuse with a message.

.venv/bin/python scripts/fuzz_runs.py [--cases 5000] [--seed 0] [--only run.json] [--case N]

It runs under caps on memory and time, and so needs Linux or macOS.
"""

import argparse
import io
import json
import logging
import random
import resource
import shutil
import signal
import sys
import traceback
from contextlib import redirect_stderr, redirect_stdout, suppress
from functools import partial, reduce
from operator import getitem
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch

import livetrain as lt
from livetrain import _cli
from livetrain.segmentation import load_model

RUNS = Path(__file__).parents[1] / "tests/runs/format-1"
FILES = ["run.json", "findings.json", "history.jsonl", "checkpoint.json"]
MOST_BYTES = 2500 << 20
MOST_SECONDS = 30  # of CPU time for one reader; a hang that takes none gets four times as long
MISSING = "<missing>"
NUMBERS = [0, -1, 1, 2, 3, 1.5, 10**9, 10**30, 10**400, 1e300, float("nan"), float("inf")]
TEXTS = ["", "x", "instance", "ZYX", "\0", "\ud800", "x" * 5000]
NESTED = [[], [None], [-1], [10**9], ["x"], [[1, 2]], [{}], {}, {"x": None}]
VALUES = [*[MISSING, None] * 4, True, False, *NUMBERS, *TEXTS, *NESTED]


class Hang(BaseException):
    pass


def places(tree, above=()):
    """Yield the keys that lead to each node. Of a long list, the ends stand for all."""
    yield above
    if isinstance(tree, dict):
        for key in tree:
            yield from places(tree[key], (*above, key))
    elif isinstance(tree, list):
        for index in sorted({0, 1, len(tree) - 1} & set(range(len(tree)))):
            yield from places(tree[index], (*above, index))


def spoil(path, rng):
    """Change one node of a file, and say how."""
    text = path.read_text()
    lines = [json.loads(x) for x in (text.split("\n") if path.suffix == ".jsonl" else [text]) if x]
    *above, last = rng.choice(list(places(lines))[1:])
    parent, value = reduce(getitem, above, lines), rng.choice(VALUES)
    if value is MISSING:
        del parent[last]
    else:
        parent[last] = value
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return f"{[*above, last]} = {value!a:.40}"


def command(*arguments):
    with patch.object(sys, "argv", ["livetrain", *map(str, arguments)]):
        try:
            _cli.main()
        except SystemExit as ended:
            if ended.code not in (0, 2):
                raise RuntimeError(f"exit {ended.code}: {sys.stderr.getvalue()[-300:]}") from None


def read_all(run):
    saved = lt.load_run(run)
    saved.snapshot("best")
    return [*map(str, saved.findings), *(list(curve.values) for curve in saved.history.values())]


def readers(run, original, folder):
    data = [original / "images", original / "labels"]
    yield "load_run", partial(read_all, run)
    yield "load_model", partial(load_model, run)
    yield "predict", partial(command, "predict", run, data[0], "--out", folder / "out")
    yield "evaluate", partial(command, "evaluate", run, *data)
    tune = "train", *data, "--run", folder / "tuned", "--from", run, "--epochs", 0
    yield "train --from", partial(command, *tune)
    yield "resume", partial(command, "resume", run, *(["--epochs", 0] * trains_on(run, original)))


def trains_on(run, original):
    """Whether the spoilt file is a valid order to train further, which might take for ever."""
    with suppress(ValueError, LookupError, TypeError):
        epochs = json.loads((run / "run.json").read_text())["settings"]["epochs"]
        return epochs is None or lt.load_run(original).epoch < epochs <= 2**63
    return False


def failure_of(read):
    def hang(number, frame):
        raise Hang

    timers = {signal.ITIMER_PROF: signal.SIGPROF, signal.ITIMER_REAL: signal.SIGALRM}
    for (timer, number), factor in zip(timers.items(), (1, 4), strict=True):
        signal.signal(number, hang)
        signal.setitimer(timer, MOST_SECONDS * factor)
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), suppress(lt.BadInput):
            read()
    except (Exception, Hang) as error:
        frames = traceback.extract_tb(error.__traceback__)
        frame = next(
            (x for x in reversed(frames) if "livetrain" in Path(x.filename).parts), frames[0]
        )
        return f"{error!a:.300} at {'/'.join(Path(frame.filename).parts[-2:])}:{frame.lineno}"
    finally:
        for timer in timers:
            signal.setitimer(timer, 0)
    return None


def passes(seed, number, names):
    rng = random.Random(f"{seed} {number}")
    name = rng.choice(names)
    file = rng.choice(sorted(RUNS.rglob(name))).relative_to(RUNS)
    original = RUNS / file.parts[0]
    with TemporaryDirectory() as folder:
        run = shutil.copytree(original, Path(folder, original.name))
        change = spoil(folder / file, rng)
        for reader, read in readers(run, original, Path(folder)):
            if failure := failure_of(read):
                print(f"case {number}: {original.name}/{name} {change}: {reader}: {failure}")
                return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=5000)
    parser.add_argument("--case", type=int, help="repeat only this one")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=FILES)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    torch.set_num_threads(1)
    logging.disable()
    names = [options.only] if options.only else [*FILES, *["run.json"] * 2]  # it has most fields
    numbers = range(options.cases) if options.case is None else [options.case]
    passed = sum(passes(options.seed, number, names) for number in numbers)
    print(f"{passed} of {len(numbers)} cases passed")
    sys.exit(passed < len(numbers))


if __name__ == "__main__":
    main()
