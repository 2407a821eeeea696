#!/bin/bash
# Process 1 of the pod. It runs enclave.eif and a proxy for enclaver.yaml, both from the current
# folder, and ends when the enclave does. Its arguments go to vestibule-proxy.
set -euo pipefail
: "${ENCLAVE_CID:?}" "${ENCLAVE_CPUS:?}" "${ENCLAVE_MEMORY_MIB:?}"
: "${NOTICE_SECONDS:?}" "${DRAIN_SECONDS:?}"

say() { echo "launch: $*" >&2; }
is_running() { kill -0 "$1" 2>/dev/null; }

# With this delay, a first SIGTERM only fails /readyz, and the proxy keeps serving until a second.
start_proxy() {
    vestibule-proxy --manifest enclaver.yaml --cid "$ENCLAVE_CID" --drain-delay 1day "$@" &
    proxy=$!
}

stop_both() {
    if is_running "$enclave_process"; then
        nitro-cli terminate-enclave --enclave-id "$enclave_id" >&2 || true
    fi
    while kill "$proxy" 2>/dev/null; do sleep 0.1; done
}

is_stopping=false
trap 'is_stopping=true' TERM INT

enclave=$(nitro-cli run-enclave --eif-path enclave.eif --enclave-cid "$ENCLAVE_CID" \
    --cpu-count "$ENCLAVE_CPUS" --memory "$ENCLAVE_MEMORY_MIB")
enclave_id=$(jq -er .EnclaveID <<<"$enclave")
# nitro-cli leaves a process behind that lives just as long as the enclave.
enclave_process=$(jq -er .ProcessID <<<"$enclave")
start_proxy "$@"
trap stop_both EXIT

until $is_stopping; do
    if ! is_running "$enclave_process"; then
        say "the enclave has ended"
        exit 1
    fi
    # Restarting the container for a dead proxy would destroy a copy of the keys.
    if ! is_running "$proxy"; then
        wait "$proxy" && status=0 || status=$?
        say "the proxy has ended with status $status"
        # Its arguments are unusable, and will be next time too.
        if ((status == 2)); then exit 2; fi
        start_proxy "$@"
    fi
    sleep 1
done

say "failing /readyz for $NOTICE_SECONDS s, for the load balancer to notice"
kill "$proxy" || true
sleep "$NOTICE_SECONDS"
# The proxy outlasts the drain, since the last requests may need egress.
vestibule-proxy drain --cid "$ENCLAVE_CID" --timeout "${DRAIN_SECONDS}s"
