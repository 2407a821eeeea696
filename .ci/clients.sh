#!/usr/bin/env bash
# Builds the wheel and the npm package, and tests them outside the checkout, in Node and in Chromium.
# It needs Node 20.19, and the programs that `cargo xtask instructions` has built.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
PATH=$PWD/target/release:$PATH
if [ -d ../shared/attestation ]; then
    export VESTIBULE_TEST_DATA=$PWD/../shared/attestation
fi

if cargo tree --locked --workspace --prefix none | grep '^ring '; then
    echo "ring is for WebAssembly alone" >&2
    exit 1
fi
cargo clippy --quiet --locked -p vestibule-wasm --target wasm32-unknown-unknown -- -D warnings
(cd clients/js && npm ci --silent && npm run build && npm test)
git diff --exit-code clients/js/generated

python3 -m venv "$scratch/venv"
python=$scratch/venv/bin/python
"$python" -m pip install --quiet --disable-pip-version-check './clients/python[http2]' mypy
(cd clients/python/tests && "$python" -B -m unittest)
(cd "$scratch" && "$python" -m mypy.stubtest vestibule._native)
"$python" -I clients/python/benchmark.py
