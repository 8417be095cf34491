# Builds and checks the plugin on Linux, macOS and Windows, and publishes it for a tag such as
# v0.1.0. The README lists the variables and the secret that this needs.
name: CI
on: [push, pull_request]
permissions:
  contents: read
defaults:
  run:
    shell: bash
env:
  # GitHub gives no variables to a pull request from a fork. To check those too, write the URL here.
  TACKROOM_RELEASE: ${{ vars.TACKROOM_RELEASE }}
  TACKROOM_GIT: ${{ vars.TACKROOM_GIT }}

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: sh .github/install-tackroom.sh
@BUILD@
      - uses: actions/upload-artifact@v4
        with:
          name: plugin-${{ runner.os }}
          path: ${{ runner.temp }}/plugin.tar
          if-no-files-found: ignore
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: check-${{ runner.os }}
          path: check.xml

  # The release called "packages" is the source that operators install from. This job runs none of
  # the plugin's code or dependencies, so they never see the key.
  publish:
    if: startsWith(github.ref, 'refs/tags/v')
    needs: build
    runs-on: ubuntu-latest
    concurrency: packages
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: sh .github/install-tackroom.sh
      - uses: actions/download-artifact@v4
        with:
          pattern: plugin-*
          path: artifacts
      - name: Fetch the index of the earlier versions
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          if ! assets=$(gh release view packages --json assets --jq '.assets[].name'); then
            gh release create packages --title Packages --notes 'A source for Tackroom.' --latest=false
          elif grep -qFx index.json <<<"$assets"; then
            gh release download packages --pattern 'index.json*' --dir published
          elif [[ $assets ]]; then
            echo "The release has lost its index. Upload it from the artifact of the last run." >&2
            exit 1
          fi
      # Each archive gets an empty folder, so that none can write through a link of another.
      - name: Unpack the builds
        run: |
          mkdir built
          find artifacts -name plugin.tar | while read -r archive; do
            tar -C "$(mktemp -d built/XXXXXX)" -xf "$archive"
          done
      - name: Pack and sign
        env:
          KEY: ${{ secrets.TACKROOM_KEY }}
          TACKROOM_KEY_PASSWORD: ${{ secrets.TACKROOM_KEY_PASSWORD }}
        run: |
          (umask 077 && printenv KEY >"$RUNNER_TEMP/key")
          tackroom plugins pack built/*/* --key "$RUNNER_TEMP/key" --out published
          version=${GITHUB_REF_NAME#v}
          if [[ ! -e published/@ID@-${version/+/_}.tar.gz ]]; then
            echo "The tag is $GITHUB_REF_NAME, but the plugin has another version." >&2
            exit 1
          fi
      # An upload deletes the old index first, so a failure could otherwise lose it.
      - uses: actions/upload-artifact@v4
        with:
          name: published-${{ github.run_attempt }}
          path: published
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release upload packages published/*.tar.gz* --clobber
          gh release upload packages published/index.json* --clobber
