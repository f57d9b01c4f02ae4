#!/usr/bin/env bash
# Builds 0.1.0 from its commit, and the programs of its manual against this release, for run.sh.
# It needs the componentize-py that .ci/run installs, and the toolchain that guest/build.sh installs.
set -euo pipefail

readonly COMMIT=63a15ac
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/leasehold
toolchain=${LEASEHOLD_WASM_TOOLCHAIN:-$cache/wasm-toolchain}
target=${CARGO_TARGET_DIR:-$root/target}
old=$target/tmp/0.1.0
# Dependencies are shared, and the old binary does not replace the new one.
export CARGO_BUILD_BUILD_DIR=$target CARGO_TARGET_DIR=$old CARGO_INCREMENTAL=0
export PATH=$cache/ci-venv/bin:$PATH

# Prints the first block of code in this language, on this page of the old manual.
block() {
    awk -v fence="\`\`\`$1" '/^```/ && inside { exit } inside; $0 == fence { inside = 1 }' "$old/source/$2"
}

# With this release's versions, features and profiles, no dependency is built again.
enter_new_crate() {
    mkdir -p "$old/$1/examples"
    cd "$old/$1"
    cp "$root/Cargo.lock" .
    {
        printf '[workspace]\n[package]\nname = "%s"\nedition = "2024"\n' "$1"
        cat
        sed -n '/^\[profile/,$p' "$root/Cargo.toml"
    } >Cargo.toml
}

build_the_release() {
    mkdir -p "$old/source"
    git -C "$root" archive "$COMMIT" | tar -C "$old/source" -xf -
    cargo build --locked --manifest-path "$old/source/Cargo.toml" --bin leasehold
}

build_the_rust_programs() {
    enter_new_crate programs <<TOML
[dependencies]
leasehold = { path = "$root" }
rusqlite = { version = "0.44", default-features = false }
tokio = { version = "1", features = ["full"] }
$(sed -n "/^\[dev-dependencies/,/^$/ { s|path = \"|&$root/|; p }" "$root/Cargo.toml")
TOML
    for name in fencing kcl kinesis permit worker; do
        cp "$old/source/examples/$name.rs" "examples/old_$name.rs"
    done
    # The changelog's upgrade step for rusqlite.
    sed -i 's/token().get()/&.cast_signed()/' examples/old_fencing.rs
    block rust README.md >examples/old_readme.rs
    cat >examples/old_crawler.rs <<RUST
use leasehold::{Store, Token, permit::Pool};
async fn crawl(id: u32, token: Token) { println!("crawler {id} with token {token}") }
#[tokio::main]
async fn main() -> leasehold::HandlerResult { $(block rust docs/permits.md) Ok(()) }
RUST
    cargo build --examples
}

build_the_policies() {
    enter_new_crate policies <<TOML
[dependencies]
leasehold-policy = { path = "$root/guest/sdk" }
[[example]]
name = "smallest"
crate-type = ["cdylib"]
[[example]]
name = "zones"
crate-type = ["cdylib"]
TOML
    block rust docs/writing-policies.md >examples/smallest.rs
    cp "$old/source/guest/examples/zone-aware/src/lib.rs" examples/zones.rs
    PATH=$toolchain/bin:$PATH RUSTC=$toolchain/bin/rustc RUSTFLAGS=-Clinker=wasm-component-ld \
        cargo build --examples --profile guest --target wasm32-unknown-unknown
    cp "$old"/wasm32-unknown-unknown/guest/examples/{smallest,zones}.wasm "$old"
    componentize-py --wit-path "$root/wit" --world policy componentize \
        -p "$old/source/guest/examples/sticky-hash" policy -o "$old/sticky.wasm"
}

[[ -x $old/debug/leasehold ]] || build_the_release
build_the_rust_programs
build_the_policies
block python docs/sidecar.md >"$old/count.py"
block python docs/kinesis.md >"$old/consume.py"
cp "$old/source/clients/python/example.py" "$old"
