#!/usr/bin/env bash
# Makes the fixture of this version, or makes it again: tests/release/save.sh
# It needs PostgreSQL and ZooKeeper, as .ci/run installs them. Never run it once the version is out.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

fixture=tests/release/$(cargo pkgid --package leasehold | sed 's/.*[#@]//')
mkdir -p "$fixture"
guest/build.sh --example zone-aware "$fixture/policy.wasm"
LEASEHOLD_TEST_SAVE_FIXTURE=1 cargo test --test suite release::making
