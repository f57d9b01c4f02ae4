#!/usr/bin/env bash
# Builds both packages, installs them outside the checkout, and runs them against the real binary.
# `leasehold` must be on the PATH.
set -euo pipefail

clients=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd -P)
scratch=$(mktemp -d)
trap 'jobs -pr | xargs -r kill; wait; rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
leasehold --version

echo "The wheel"
python3 -m venv venv
venv/bin/pip wheel --quiet --disable-pip-version-check --no-deps "$clients/python"
venv/bin/pip install --quiet --disable-pip-version-check --no-index leasehold-*.whl
ls venv/lib/*/site-packages/leasehold/py.typed >/dev/null

echo "The npm package"
[[ -d $clients/node/node_modules ]] || npm ci --silent --no-audit --no-fund --prefix "$clients/node"
(cd "$clients/node" && npm pack --silent --pack-destination "$scratch")
echo '{"private": true}' >package.json
npm install --silent --offline --no-audit --no-fund ./leasehold-*.tgz
"$clients/node/node_modules/.bin/tsc" --strict --noEmit --module nodenext --target es2022 \
    --typeRoots "$clients/node/node_modules/@types" --types node node_modules/leasehold/dist/index.d.ts

echo "The manual's first programs, and a service"
# The manual names each program's file in a comment on its first line.
awk '/^```/ { file = ""; first = !inside; inside = !inside; next }
     first && /^(#|\/\/) count[_a-z]*\.(py|mjs)$/ { file = $2 }
     { first = 0 }
     file { print >file }' "$clients/../docs/clients.md"
cp "$clients"/installed/*.{py,mjs} .
tests=()
for client in Threads Asyncio Node; do
    venv/bin/python -m unittest --quiet "test_installed.$client" &
    tests+=($!)
done
for test in "${tests[@]}"; do
    wait "$test"
done
