#!/usr/bin/env python3
"""Set up a checkout, then run the demo or the checks. Needs only Python 3.11 or newer."""

import argparse
import ctypes
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
VERSIONS = ROOT / "scripts" / "tested-versions.txt"

# What Qt and OpenGL load at run time, by Debian package.
LIBRARIES = {
    "libdbus-1-3": "libdbus-1.so.3",
    "libegl1": "libEGL.so.1",
    "libfontconfig1": "libfontconfig.so.1",
    "libgl1": "libGL.so.1",
    "libglib2.0-0": "libglib-2.0.so.0",
    "libglx-mesa0": "libGLX_mesa.so.0",
    "libxcb-cursor0": "libxcb-cursor.so.0",
    "libxcb-icccm4": "libxcb-icccm.so.4",
    "libxcb-image0": "libxcb-image.so.0",
    "libxcb-keysyms1": "libxcb-keysyms.so.1",
    "libxcb-randr0": "libxcb-randr.so.0",
    "libxcb-render-util0": "libxcb-render-util.so.0",
    "libxcb-shape0": "libxcb-shape.so.0",
    "libxcb-xfixes0": "libxcb-xfixes.so.0",
    "libxcb-xinerama0": "libxcb-xinerama.so.0",
    "libxkbcommon-x11-0": "libxkbcommon-x11.so.0",
}
COMPANIONS = ["libgl1-mesa-dri", "fonts-dejavu-core"]


def run(*command, cwd=ROOT, **keywords):
    print("+", *command, flush=True)
    if status := subprocess.call([str(part) for part in command], cwd=cwd, **keywords):
        sys.exit(status)


def loads(library):
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def install_display_packages(xvfb):
    if sys.platform != "linux":
        return
    missing = [package for package, library in LIBRARIES.items() if not loads(library)]
    if xvfb and not shutil.which("Xvfb"):
        missing += ["xvfb", "xauth"]
    if not missing:
        return
    install = ["apt-get", "install", "-y", "--no-install-recommends", *missing, *COMPANIONS]
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        sys.exit(
            "Some display packages are missing. On Debian or Ubuntu, this installs them:\n"
            f"sudo apt-get update && sudo {' '.join(install)}"
        )
    run("apt-get", "update")
    run(*install, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"})


def make_venv():
    """Install the tested versions, unless .venv already has them."""
    wanted = VERSIONS.read_bytes() + (ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)
    stamp, digest = VENV / "installed.sha256", hashlib.sha256(wanted).hexdigest()
    if stamp.exists() and stamp.read_text() == digest:
        return
    run(sys.executable, "-m", "venv", VENV)
    run(BIN / "python", "-m", "pip", "install", "--quiet", "-r", VERSIONS, "-e", ".[gui]")
    stamp.write_text(digest)


def demo(arguments):
    has_display = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
    if has_display and "--headless" not in arguments:
        install_display_packages(xvfb=False)
    make_venv()
    run(BIN / "livetrain", "demo", *arguments, cwd=Path.cwd())


def test(arguments):
    install_display_packages(xvfb=True)
    make_venv()
    run(BIN / "ruff", "check")
    run(BIN / "ruff", "format", "--check")
    run(BIN / "mypy")
    run(BIN / "lint-imports")
    run(BIN / "python", "-m", "pytest", *arguments, env=with_qt("pyqt5"))
    if not arguments:
        run(BIN / "python", "-m", "pytest", "tests/qt", "tests/plugin", env=with_qt("pyqt6"))


def with_qt(binding):
    return os.environ | {"QT_API": binding, "PYTEST_QT_API": binding}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["demo", "test"])
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for the demo, or for pytest")
    options = parser.parse_args()
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"livetrain needs Python 3.11 or newer; this is {sys.version.split()[0]}.")
    {"demo": demo, "test": test}[options.command](options.arguments)
