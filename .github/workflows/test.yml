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
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    env:
      # The tests read and write UTF-8 files without naming the encoding, as is the default from Python 3.15.
      PYTHONUTF8: "1"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - name: Install
        run: |
          python -m pip install uv
          uv pip install --system --constraint constraints.txt --editable . --group dev
      - name: Lint
        if: matrix.os == 'ubuntu-latest'
        run: ruff check . && ruff format --check . && mypy && lint-imports
      - name: Fit the README's model with the system's default encoding
        env:
          PYTHONUTF8: "0"
        run: mixlang fit examples/heights.mix --seed 1
      - name: Test
        run: pytest --quiet --numprocesses auto --dist loadfile
