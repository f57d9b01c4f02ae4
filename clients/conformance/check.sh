#!/usr/bin/env bash
# Runs the conformance suite on the three clients, and tests the suite itself.
# ruff and mypy must be on the PATH, and clients/node/check.sh must have built the Node client.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
export PYTHONDONTWRITEBYTECODE=1

ruff check --no-cache . run
ruff format --no-cache --check . run
mypy --strict --python-version 3.10 --cache-dir /dev/null conformance run

check_client() {
    echo "== $*"
    PYTHONPATH=../python ./run "$@"
}

# The checks mostly wait, so the suite's own tests run beside them.
python3 -m unittest discover --quiet --start-directory tests &
trap 'jobs -pr | xargs -r kill' EXIT
check_client python3 ../python/tests/adapter.py threads
check_client python3 ../python/tests/adapter.py asyncio
check_client node ../node/test/adapter.mjs
wait $!
