#!/usr/bin/env bash
# Builds the Node client into dist/, which type-checks it. Then lints and tests it.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

npm ci --silent --no-audit --no-fund
if grep -m1 '"resolved":' package-lock.json; then
    echo "package-lock.json must name no registry; .npmrc keeps that out" >&2
    exit 1
fi
rm -rf dist
npm run --silent build
npm run --silent lint
npm test --silent
