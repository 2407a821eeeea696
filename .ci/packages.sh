#!/usr/bin/env bash
# Packages every published crate, installs the programs from those packages and from a git URL,
# and runs them outside the checkout. Debug builds show the same faults in a third of the time.
set -euo pipefail

checkout=$(cd "$(dirname "$0")/.." && pwd)
export CARGO_TARGET_DIR=$checkout/target/installed
export CARGO_PROFILE_DEV_DEBUG=false
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
programs=(vestibule-proxy vestibule-attest vestibule-loadgen vestibule-image vestibule-hello-world vestibule-init)

try_programs() {
    for program in vestibule-{proxy,attest,loadgen,image}; do
        "$1/bin/$program" --version
        "$1/bin/$program" completions bash | bash -n
    done
    "$1/bin/hello-world" --version
    test -x "$1/bin/vestibule-init"
    "$1/bin/vestibule-loadgen" compare -n 2000
}

cd "$checkout"
# Installing below is the build that `cargo package` would verify with.
rm -rf "$CARGO_TARGET_DIR/package"
cargo package --quiet --workspace --no-verify --exclude xtask --exclude vestibule-tests --exclude vestibule-benches \
    --exclude test-support --exclude signer --exclude vestibule-python --exclude vestibule-wasm

cd "$scratch"
patches=()
for package in "$CARGO_TARGET_DIR"/package/*.crate; do
    name=$(basename "${package%-*}")
    mkdir "$name"
    tar -xzf "$package" --strip-components 1 --touch -C "$name"
    patches+=(--config "patch.crates-io.$name.path='$scratch/$name'")
done
for program in "${programs[@]}"; do
    cargo install --quiet --debug --root from-packages --path "$program" "${patches[@]}"
done
try_programs "$scratch/from-packages"

# Cargo would take what it built from an earlier commit of this URL for this one.
cargo clean --quiet --workspace --manifest-path "$checkout/Cargo.toml"
cargo install --quiet --debug --locked --root from-git --git "file://$checkout" \
    --rev "$(git -C "$checkout" rev-parse HEAD)" "${programs[@]}"
try_programs "$scratch/from-git"
