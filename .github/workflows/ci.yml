name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    # Debian, for its Chromium.
    container: python:3.11-bookworm
    strategy:
      fail-fast: false
      matrix:
        stage: [lint, tests, docs, install, newest, oldest]
    env:
      # The real data may not be redistributed, so its tests skip here and the last tutorial downloads its own.
      SCSIG_DATA: ""
      SCSIG_REQUIRE: stan,browser,dask
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: git config --global --add safe.directory '*'
      - run: bash .ci/run ${{ matrix.stage }}
