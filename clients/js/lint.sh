#!/usr/bin/env bash
# Checks the package, its tests and the example page. It needs `npm ci`, and no WebAssembly.
set -euo pipefail
cd "$(dirname "$0")"
PATH=$PWD/node_modules/.bin:$PATH
example=../../examples/browser

prettier --log-level warn --print-width 100 --check src test "$example"/*.{css,html,ts}
for project in . test "$example"; do
    tsc --project "$project"
done
eslint src test
config=$PWD/eslint.config.js
cd "$example"
eslint --config "$config" main.ts
