#!/usr/bin/env bash
# Builds the WebAssembly and its glue into generated/. It needs clang, llvm-ar and Rust's target
# wasm32-unknown-unknown.
set -euo pipefail
cd "$(dirname "$0")"

target=${CARGO_TARGET_DIR:-$(cd ../.. && pwd)/target}
# Panics' messages would otherwise carry the builder's home folder.
export CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_RUSTFLAGS="--remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}=cargo"
cargo build --locked --package vestibule-wasm --profile wasm --target wasm32-unknown-unknown

# The glue's generator has to be of the crate's very version.
version=$(cargo pkgid wasm-bindgen)
version=${version##*@}
tools=$target/wasm-bindgen-$version
if [ ! -x "$tools/bin/wasm-bindgen" ]; then
    cargo install --debug --locked --root "$tools" --bin wasm-bindgen "wasm-bindgen-cli@$version"
fi
"$tools/bin/wasm-bindgen" --target web --omit-default-module-path --remove-name-section --remove-producers-section \
    --out-dir generated --out-name glue "$target/wasm32-unknown-unknown/wasm/vestibule_wasm.wasm"

# Every bundler has its own way with a .wasm file, and all of them take a string.
printf 'export default "%s";\n' "$(gzip -9 <generated/glue_bg.wasm | base64 | tr -d '\n')" >generated/wasm.js
