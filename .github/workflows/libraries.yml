name: Newest libraries

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  libraries:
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
      # PyTorch stays at the version that mpsarray follows, and so holds torchvision to its match.
      - run: sed 's/==.*//' tests/libraries/requirements.txt > newest.txt
      - run: make libraries LIBRARIES=newest.txt
        env:
          LIBRARIES_SETTINGS: all
      - name: Report the versions
        if: ${{ !cancelled() }}
        run: .venv-libraries/bin/python -m pip freeze | tee -a "$GITHUB_STEP_SUMMARY"
