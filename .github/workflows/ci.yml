name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  # Every check and test, with the real agents and the other toolchains.
  linux:
    runs-on: ubuntu-latest
    steps:
      # Some tests build the first released host from the history.
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
      - uses: mamba-org/setup-micromamba@v2
      # Ubuntu forbids the user namespaces that the sandbox's tests and the fault campaign need.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  # The archive on each system: built, unpacked elsewhere, and a turn and the checker run from it.
  archive:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal --component clippy && rustup default 1.95
      - run: cargo clippy --locked --workspace -- -D warnings
      - run: scripts/release
      - uses: actions/upload-artifact@v4
        with:
          name: tackroom-${{ matrix.os }}
          path: target/dist/*
