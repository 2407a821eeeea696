#!/usr/bin/env bash
# usage: test.sh [unittest's arguments]
# Tests the package with the workspace's debug build, which is quicker than making a wheel.
# VESTIBULE_TEST_PYTHON is a Python 3.11 that has httpx and h2.
set -euo pipefail
cd "$(dirname "$0")"

# With the tests, the features are those that `cargo test --workspace` has built already.
cargo build --quiet --locked --workspace --lib --bins --tests
built=${CARGO_TARGET_DIR:-$(cd ../.. && pwd)/target}/debug
staged=$(mktemp -d)
trap 'rm -rf "$staged"' EXIT
cp -r vestibule "$staged"
cp "$built/lib_native.so" "$staged/vestibule/_native.abi3.so"

cd tests
PATH=$built:$PATH PYTHONPATH=$staged "${VESTIBULE_TEST_PYTHON:-python3}" -B -m unittest "$@"
