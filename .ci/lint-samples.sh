#!/usr/bin/env bash
# usage: lint-samples.sh CACHE
# Lints the Go, Java and JavaScript programs of `cargo xtask programs`, and checks their types.
set -euo pipefail
samples=$(realpath "$(dirname "$0")/../xtask/src/programs/images")
mkdir -p "$1/samples"
cd "$1/samples"
cp "$samples"/{App.java,app.go,app.mjs,package.json} .

gofmt -d app.go | diff /dev/null -
go vet app.go
javac -Xlint:all -Werror App.java
npm install --silent
echo 'export default [(await import("@eslint/js")).default.configs.recommended];' >eslint.config.mjs
npx eslint app.mjs
npx tsc --allowJs --checkJs --strict --noEmit --module nodenext --target es2022 app.mjs
