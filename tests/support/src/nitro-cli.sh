#!/bin/bash
# Stands in for nitro-cli, as its source has it: the same flags, JSON and exit statuses, progress on
# standard error, and a daemon for each enclave that keeps the caller's descriptors. It runs one
# enclave at a time, which is the script `enclave` in this file's folder.
set -eu
state=$(dirname "$0")
echo "$*" >>"$state/calls"

fail() {
    echo "[ E$1 ] $2" >&2
    exit "$((10#$1))"
}
is_running() {
    [ -e "$state/pid" ] && grep -qs '^State:\s*[^Z]*$' "/proc/$(cat "$state/pid")/status"
}

command=$1
shift
declare -A flags
while (($#)); do
    case $command$1 in
    run-enclave--eif-path | run-enclave--memory | run-enclave--cpu-count | run-enclave--enclave-cid | \
        run-enclave--enclave-name | terminate-enclave--enclave-id) flags[$1]=$2 ;;
    *) fail 03 "Invalid argument provided: $1" ;;
    esac
    shift 2
done

case $command in
run-enclave)
    size=$(stat -c %s "${flags[--eif-path]}") || fail 19 "File operation failure."
    ((flags[--memory] >= 64 && flags[--memory] << 20 >= 4 * size)) || fail 26 "Insufficient memory requested."
    if is_running; then fail 22 "Insufficient CPUs available."; fi
    if [ -e "$state/broken" ]; then fail 36 "Enclave boot failure."; fi
    echo "Start allocating memory..." >&2
    (
        setsid sh "$state/enclave" "${flags[--enclave-cid]}" >>"$state/console" 2>&1 &
        echo $! >"$state/pid"
    )
    cat >"$state/fields" <<END
  "EnclaveName": "${flags[--enclave-name]:-enclave}",
  "EnclaveID": "i-0abc-enc$(cat "$state/pid")",
  "ProcessID": $(cat "$state/pid"),
  "EnclaveCID": ${flags[--enclave-cid]},
  "NumberOfCPUs": ${flags[--cpu-count]},
  "CPUIDs": [1, 3],
  "MemoryMiB": ${flags[--memory]}
END
    echo "Started enclave with enclave-cid: ${flags[--enclave-cid]}" >&2
    printf '{\n%s\n}\n' "$(cat "$state/fields")"
    ;;
describe-enclaves)
    if is_running; then
        printf '[{\n%s,\n"State": "RUNNING", "Flags": "NONE", %s]\n' \
            "$(cat "$state/fields")" "$(tail -n +2 "$state/measurements.json")"
    else
        echo '[]'
    fi
    ;;
terminate-enclave)
    if ! is_running || [ "${flags[--enclave-id]}" != "i-0abc-enc$(cat "$state/pid")" ]; then
        fail 11 "Socket error."
    fi
    kill -KILL "$(cat "$state/pid")"
    echo "Successfully terminated enclave ${flags[--enclave-id]}." >&2
    printf '{\n  "EnclaveID": "%s",\n  "Terminated": true\n}\n' "${flags[--enclave-id]}"
    ;;
*) fail 03 "Invalid argument provided: $command" ;;
esac
