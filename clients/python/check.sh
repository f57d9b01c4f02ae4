#!/usr/bin/env bash
# Lints, type-checks and tests the Python client. ruff and mypy must be on the PATH.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

ruff check --no-cache
ruff format --no-cache --check
mypy --cache-dir /dev/null .
python3 -B -m unittest discover --quiet --start-directory tests
