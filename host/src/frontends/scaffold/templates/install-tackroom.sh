#!/bin/sh
# Puts `tackroom` on the PATH of a GitHub job. It downloads a release if TACKROOM_RELEASE is set, and
# otherwise compiles the repository at TACKROOM_GIT. A `#REVISION` after that URL pins the commit.
set -eu

if [ -z "${TACKROOM_RELEASE:-}" ]; then
  : "${TACKROOM_GIT:?set TACKROOM_RELEASE or TACKROOM_GIT, as the README describes}"
  case $TACKROOM_GIT in
    *'#'*) set -- --rev "${TACKROOM_GIT##*#}" ;;
  esac
  exec cargo install --locked tackroom --git "${TACKROOM_GIT%#*}" "$@"
fi

case $RUNNER_ARCH in
  ARM64) machine=aarch64 ;;
  *) machine=x86_64 ;;
esac
case $RUNNER_OS in
  macOS) system=apple-darwin ;;
  Windows) system=pc-windows-msvc ;;
  *) system=unknown-linux-gnu ;;
esac
name=${TACKROOM_RELEASE##*/}-$machine-$system
url=${TACKROOM_RELEASE%/*}/$name.tar.gz

cd "$RUNNER_TEMP"
curl --fail --silent --show-error --location --remote-name-all "$url" "$url.sha256"
if command -v sha256sum >/dev/null; then
  sha256sum -c "$name.tar.gz.sha256"
else
  shasum -a 256 -c "$name.tar.gz.sha256"
fi
tar -xzf "$name.tar.gz"
echo "$RUNNER_TEMP/$name/bin" >>"$GITHUB_PATH"
