#!/usr/bin/env bash
# Runs the regression gate on the release programs, which must be built already.
#
#   .ci/gate.sh [BASE]     this build against the programs in the folder BASE, or against itself,
#                          and then the full path against direct. Only a regression fails it,
#                          which includes an unsure estimate that is far beyond its limit.
#   .ci/gate.sh --tries N  tries the gate itself: N times on identical servers, and N times on one
#                          that is 15% slower. It first needs `cargo build --release --example slowed`.
# shellcheck disable=SC2016 # The gate's own shell expands the variables in its commands.
set -euo pipefail

checkout=$(cd "$(dirname "$0")/.." && pwd)
export CANDIDATE=${CARGO_TARGET_DIR:-$checkout/target}/release
loadgen=$CANDIDATE/vestibule-loadgen
results=$CANDIDATE/gate
mkdir -p "$results"

# Runs one gate, under a name for its files.
gate() {
    local name=$1 status=0
    shift
    "$loadgen" gate --json "$results/$name.json" --markdown "$results/$name.md" "$@" || status=$?
    [ "$status" = 2 ] || cat "$results/$name.md" >>"${GITHUB_STEP_SUMMARY:-/dev/null}"
    [ "$status" = 3 ] || return "$status"
}

# The command for hello-world behind the proxy, out of the folder in the variable named $1.
stack() {
    local both='--simulate "$SCRATCH" --workers 1 --log-level error'
    echo "\"\$$1/hello-world\" $both --plain 8443 & \"\$$1/vestibule-proxy\" $both --publish {port}:8443"
}

slowed() {
    echo "\"\$CANDIDATE/examples/slowed\" $1" '--simulate "$SCRATCH" --workers 1 --log-level error --direct 127.0.0.1:{port}'
}

tries() {
    local count=$1 try percent status
    local -A seen=()
    for ((try = 1; try <= count; try++)); do
        for percent in 0 15; do
            status=0
            "$loadgen" gate --path /hello-world --environment simulated \
                --base-command "$(slowed 0)" --candidate-command "$(slowed "$percent")" \
                --markdown /dev/null >/dev/null 2>"$results/try.log" || status=$?
            # A server that broke is not a slowdown that was caught.
            if [ "$status" = 2 ] || grep -q '^error: candidate:' "$results/try.log"; then
                cat "$results/try.log" >&2
                return 2
            fi
            seen[$percent,$status]=$((${seen[$percent,$status]:-0} + 1))
            echo "[${SECONDS}s] $percent% slower: exit $status at$(grep ' round ' "$results/try.log" | tail -n 1)" >&2
        done
    done
    for percent in 0 15; do
        echo "$percent% slower: ${seen[$percent,0]:-0} passed, ${seen[$percent,1]:-0} regressed," \
            "${seen[$percent,3]:-0} inconclusive"
    done
    ((${seen[0,1]:-0} == 0 && ${seen[0,0]:-0} * 10 >= count * 9 && ${seen[15,1]:-0} * 10 >= count * 9))
}

if [ "${1:-}" = --tries ]; then
    [[ ${2:-} =~ ^[1-9][0-9]*$ ]] || { echo "usage: $0 --tries N" >&2; exit 2; }
    tries "$2"
else
    export BASE=${1:-$CANDIDATE}
    gate builds --path /hello-world --environment simulated \
        --base-command "$(stack BASE)" --candidate-command "$(stack CANDIDATE)"
    gate ratio -c 100 --min-ratio 0.7
    "$loadgen" report "$results"/{builds,ratio}.json --html "$results/report.html"
fi
