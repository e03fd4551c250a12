name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - if: runner.os == 'Linux'
        run: |
          sudo "$(which python)" scripts/dev.py system-packages
          python scripts/dev.py test
      # The other tests fork, kill with signals, or need OpenGL, which these machines lack.
      - if: runner.os != 'Linux'
        run: >
          python scripts/dev.py test tests/test_platforms.py tests/engine tests/imaging
          tests/integrity tests/qt tests/recipes tests/released tests/results
      - run: python scripts/dev.py demo --headless
      - name: The newest torch
        if: runner.os == 'macOS'
        run: |
          .venv/bin/pip install --upgrade torch
          .venv/bin/python -m pytest -n 2 tests/engine tests/integrity tests/recipes

  # The tested versions are those of Python 3.11. A newer one gets newer libraries, as its users do.
  newest-python:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.x"
          check-latest: true
      - run: sudo "$(which python)" scripts/dev.py system-packages
      - run: |
          sed 's/==.*//' scripts/tested-versions.txt scripts/framework-versions.txt > "$RUNNER_TEMP/names.txt"
          pip install -r "$RUNNER_TEMP/names.txt" -e ".[gui,bioimageio]"
      - run: python -m pytest -n 2 --dist worksteal
        env:
          QT_API: pyqt6
          PYTEST_QT_API: pyqt6
