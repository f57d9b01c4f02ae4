#!/usr/bin/env bash
# Lints and type-checks the Python policies against bindings made from the contract.
# The tools in requirements.txt must be on the PATH.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../../.."

scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
componentize-py --quiet --wit-path wit --world policy bindings "$scratch/bindings"

for policy in guest/examples/sticky-hash/policy.py tests/policies/prying/policy.py; do
    ruff check --no-cache --line-length 100 "$policy"
    ruff format --no-cache --line-length 100 --check "$policy"
    MYPYPATH=$scratch/bindings mypy --strict --follow-imports silent --cache-dir "$scratch/mypy" "$policy"
done
