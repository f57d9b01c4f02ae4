#!/usr/bin/env bash
# Lints, type-checks and tests the Python client. ruff and mypy must be on the PATH.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

ruff check --no-cache . ../bench ../bench/run ../installed
ruff format --no-cache --check . ../bench ../bench/run ../installed
mypy --strict --python-version 3.10 --cache-dir /dev/null leasehold example.py rooms.py ../bench/hold.py ../bench/run
# The tests play the sidecar with the conformance suite's server.
PYTHONPATH=$PWD:$PWD/../conformance PYTHONDONTWRITEBYTECODE=1 \
    python3 -m unittest discover --quiet --start-directory tests
