name: Check

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # Before the cache and the optional tools, so that it sees what a newcomer's fresh clone sees.
      - run: make test
        env:
          PYTEST_ADDOPTS: --kfuzz-out=reports/check
      - run: make lint
      - uses: actions/cache@v5
        with:
          path: ~/.cache/kfuzz
          key: sophgo-${{ hashFiles('kfuzz/targets/sophgo_setup.py') }}
      - run: .venv/bin/kfuzz setup sophgo
      - run: |
          sudo apt-get update
          sudo apt-get install -y clang gcc-arm-none-eabi iverilog libclang-rt-dev \
            libnewlib-arm-none-eabi qemu-system-arm verilator
      - run: .venv/bin/pip install --editable '.[jax,cocotb]'
      # Again, for the quick tests that the first run skipped for lack of these tools.
      - run: make test
        env:
          PYTEST_ADDOPTS: --kfuzz-out=reports/check
      - run: .venv/bin/pytest -n auto -m slow
      - name: Summarise
        if: ${{ !cancelled() && hashFiles('reports/check/summary.md') != '' }}
        run: cat reports/check/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: failure()
        with:
          name: report
          path: reports/check
