name: CI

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
        os: [ubuntu-latest, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: bash .ci/run
      - name: Report whether Metal ran
        if: ${{ !cancelled() }}
        run: .venv/bin/python -m mpsarray info | tee -a "$GITHUB_STEP_SUMMARY"

  windows:
    runs-on: windows-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # MLX has no build for Windows, so this job runs what needs only NumPy.
      - run: python -m pip install --editable ".[demo,testing]" pytest
      - run: python -m pytest -q --noconftest tests/test_platforms.py
      - run: python -m mpsarray check --full
      - run: python examples/crossfade.py
