#!/usr/bin/env bash
# Tests this release beside the real 0.1.0, and runs the programs of its manual: tests/upgrade/run.sh
# It is too slow for CI. It needs the git history, and what build.sh names.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

tests/upgrade/build.sh
cargo test --locked --test upgrade -- "$@"
