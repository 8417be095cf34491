name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  archive:
    strategy:
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: scripts/release
      - name: Check that the tag is the version
        run: ls "target/dist/tackroom-${GITHUB_REF_NAME#v}-$(rustc --print host-tuple).tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: tackroom-${{ matrix.os }}
          path: target/dist/*

  publish:
    needs: archive
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          IS_PRERELEASE: ${{ contains(github.ref_name, '-') }}
        run: >
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --prerelease="$IS_PRERELEASE"
          --notes 'CHANGELOG.md in each archive lists the changes.'
