#!/usr/bin/env bash
# Builds policies as components. The bytes depend on neither the checkout's path nor the user's home.
set -euo pipefail

readonly RUST_VERSION=1.96.0
readonly TARGET=wasm32-unknown-unknown
readonly STOCK=(count-based utilization-aware)

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
toolchain=${LEASEHOLD_WASM_TOOLCHAIN:-${XDG_CACHE_HOME:-$HOME/.cache}/leasehold/wasm-toolchain}
target_dir=${CARGO_TARGET_DIR:-$root/target}

usage() {
    cat <<'TEXT'
usage: guest/build.sh                       rebuild the stock policies in guest/built/
       guest/build.sh --check               fail if those files are stale
       guest/build.sh --example NAME OUT    build guest/examples/NAME as the file OUT

LEASEHOLD_WASM_TOOLCHAIN names the toolchain's folder; by default it is in the user's cache.
TEXT
}

die() {
    echo "guest/build.sh: $*" >&2
    exit 1
}

ensure_toolchain() {
    if [[ ! -x $toolchain/bin/rustc ]]; then
        command -v micromamba >/dev/null ||
            die "there is no toolchain in $toolchain, and no micromamba to install one." \
                "Install micromamba, or set LEASEHOLD_WASM_TOOLCHAIN to a Rust $RUST_VERSION" \
                "toolchain that has the $TARGET target."
        micromamba create --yes --quiet --prefix "$toolchain" --override-channels \
            --channel conda-forge "rust=$RUST_VERSION" "rust-std-$TARGET=$RUST_VERSION" >&2
    fi
    [[ $("$toolchain/bin/rustc" --version) == "rustc $RUST_VERSION "* &&
        -d $toolchain/lib/rustlib/$TARGET ]] ||
        die "$toolchain is not Rust $RUST_VERSION with the $TARGET target." \
            "Remove it, or set LEASEHOLD_WASM_TOOLCHAIN to another folder."
}

guest_cargo() {
    PATH=$toolchain/bin:$PATH RUSTC=$toolchain/bin/rustc CARGO_INCREMENTAL=0 \
        "$toolchain/bin/cargo" "$1" --manifest-path "$root/Cargo.toml" --locked --target "$TARGET" "${@:2}"
}

# Builds one package, and leaves the path of its component in $component.
build() {
    local package=$1 sources flags

    # Panic messages name source files. Listing the dependencies unpacks them, so that their
    # folder, which is named after the registry or its mirror, exists to be remapped.
    guest_cargo tree --package "$package" --edges no-dev >/dev/null
    flags=("-Clinker=wasm-component-ld" "--remap-path-prefix=$root=/leasehold")
    for sources in "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*; do
        flags+=("--remap-path-prefix=$sources=/crates")
    done

    CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f' && echo "${flags[*]}") \
        guest_cargo rustc --package "$package" --lib --crate-type cdylib \
        --profile guest --target-dir "$target_dir"
    component=$target_dir/$TARGET/guest/${package//-/_}.wasm
}

case "$#:${1-}" in
0:)
    ensure_toolchain
    for policy in "${STOCK[@]}"; do
        build "$policy"
        install -m 644 "$component" "$root/guest/built/$policy.wasm"
    done
    ;;
1:--check)
    ensure_toolchain
    for policy in "${STOCK[@]}"; do
        build "$policy"
        cmp -s "$component" "$root/guest/built/$policy.wasm" ||
            die "guest/built/$policy.wasm is stale. Run guest/build.sh and commit the result."
    done
    ;;
3:--example)
    [[ -f $root/guest/examples/$2/Cargo.toml ]] || die "guest/examples/ has no Rust example '$2'."
    ensure_toolchain
    build "$2"
    install -m 644 "$component" "$3"
    ;;
1:--help | 1:-h)
    usage
    ;;
*)
    usage >&2
    exit 2
    ;;
esac
