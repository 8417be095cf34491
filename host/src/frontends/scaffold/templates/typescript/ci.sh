#!/bin/sh
# Lints, builds, tests and checks the plugin. Any CI system can run this, with `tackroom` on its PATH.
set -eu
cd "$(dirname "$0")"

npm install --no-audit --no-fund
npm run lint
npm test
tackroom plugins check . --strict --junit check.xml
