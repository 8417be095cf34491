#!/bin/sh
# Lints, tests and checks the plugin. Any CI system can run this, with `tackroom` on its PATH.
set -eu
cd "$(dirname "$0")"

# The tools go into .venv, which stays behind. The plugin's own dependencies go into vendor.
python3 -m venv .venv
tools=.venv/bin
[ -d $tools ] || tools=.venv/Scripts
$tools/pip install --quiet --no-compile -r requirements-dev.txt
$tools/pip install --quiet --no-compile --upgrade --target vendor -r requirements.txt

$tools/ruff check ./*.py
$tools/mypy --strict ./*.py
python3 -m unittest
tackroom plugins check . --strict --junit check.xml
