#!/bin/sh
# Tests, builds and checks the plugin. Any CI system can run this, with `tackroom` on its PATH.
set -eu
cd "$(dirname "$0")"

case $(uname -s) in
  Darwin) library=lib@LIBRARY@.dylib ;;
  MINGW* | MSYS*) library=@LIBRARY@.dll ;;
  *) library=lib@LIBRARY@.so ;;
esac

cargo test
cargo build --release
tackroom plugins check "${CARGO_TARGET_DIR:-target}/release/$library" --strict --junit check.xml
