"""How many links of simulated films are found, and how many of those found are right.

.venv/bin/python benchmarks/tracks.py
"""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from films import film, links

from livetrain._measuring.tracks import tracks_of

FILMS = {
    "steps of 0.2 diameters": {},
    "of 0.5": {"speed": 0.5},
    "of 0.9, among half as many cells": {"speed": 0.9, "cells": 12, "side": 400},
    "crowded": {"cells": 90},
    "8% of the objects missing, and not 2%": {"hidden": 0.08},
    "in 3D": {"ndim": 3, "side": 90},
}
SEEDS = range(100, 110)  # the defaults were chosen on 0 to 3

if __name__ == "__main__":
    for name, settings in FILMS.items():
        counts = np.zeros(3)
        for rows in (film(seed, **settings) for seed in SEEDS):
            field = [settings.get("side", 300) - 1] * 2
            found = links(tracks_of([x[:, 3:] for x in rows], [2 * x[:, 2] for x in rows], field))
            true = links((x[:, 0], x[:, 1]) for x in rows)
            counts += len(true & found), len(true), len(found)
        print(f"| {name} | {counts[0] / counts[1]:.1%} | {counts[0] / counts[2]:.1%} |")
