#!/bin/sh
# Stands in for nitro-cli. Its enclave is hello-world in simulation, with no TLS.
set -eu

case "$*" in
"run-enclave --eif-path enclave.eif --enclave-cid $ENCLAVE_CID --cpu-count "?*" --memory "?*)
    # The subshell reaps the enclave, as process 1 does in a pod.
    (
        "$PROGRAMS/hello-world" --simulate "$SIMULATION" --cid "$ENCLAVE_CID" --workers 1 \
            --manifest enclaver.yaml --plain "$INGRESS" &
        echo $! >enclave.pid
        wait
    ) >&2 &
    until [ -s enclave.pid ]; do sleep 0.1; done
    echo "{\"EnclaveID\": \"i-0-enc0\", \"ProcessID\": $(cat enclave.pid)}"
    ;;
"terminate-enclave --enclave-id i-0-enc0")
    kill -KILL "$(cat enclave.pid)"
    ;;
*)
    echo "nitro-cli: unexpected arguments: $*" >&2
    exit 2
    ;;
esac
