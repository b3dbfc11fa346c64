# The contributors' command. Tests that need ../shared or mediamtx skip here; .ci/run allows no skip.
name: check

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: sudo apt-get update && sudo apt-get install -y --no-install-recommends ffmpeg mosquitto
      - run: .ci/check
        env:
          PYTEST_ADDOPTS: -n 2 --dist loadfile
