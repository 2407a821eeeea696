#!/bin/sh
# Runs first in a parent of level 3 or 4, under `sh -e`: nitro-cli's part in an enclave's boot.

# The byte is saved before it is echoed, since the enclave's close then ends socat and its child.
socat -d -d VSOCK-LISTEN:9000 SYSTEM:'head -c 1 >heartbeat; cat heartbeat' 2>socat.log &
timeout 60 sh -c 'until grep -qs listening socat.log; do sleep 0.1; done'
echo "== waiting for the enclave"
# If the enclave has closed before socat's last read, that read fails with ENOTCONN.
wait $! || grep -q 'E read(.*not connected' socat.log || { cat socat.log; exit 1; }
test "$(xxd -p heartbeat)" = b7
echo "the heartbeat came"
