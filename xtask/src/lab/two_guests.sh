#!/bin/sh
# Runs inside the level 2 parent, under `sh -e`. The enclave serves plain HTTP on 16:8443.

echo "== the proxy, to another guest"
hello-world --simulate sim --direct 127.0.0.1:8000 --log-level warn >direct.out &
vestibule-proxy --cid 16 --bind 127.0.0.1 --write-cap "$WRITE_CAP" --link-timeout 30s \
    --admin 127.0.0.1:9100 --log-level warn >proxy.out &
for url in 127.0.0.1:9100/readyz 127.0.0.1:8000/hello-world; do
    timeout 120 sh -c "until curl -fs -o /dev/null http://$url; do sleep 0.5; done"
done

head -c 4194304 /dev/urandom >upload
sent=$(sha256sum upload | cut -d' ' -f1)
test "$(curl -fsS --data-binary @upload http://127.0.0.1:8443/sha256)" = "$sent"
curl -fsS -o proxied http://127.0.0.1:8443/bytes/4194304
curl -fsS -o direct http://127.0.0.1:8000/bytes/4194304
cmp proxied direct
echo "4 MiB arrived whole, each way"

echo "== the three paths"
vestibule-loadgen compare --environment emulated -n 15000 \
    --full tcp:127.0.0.1:8443 --no-proxy vsock:16:8443 --direct tcp:127.0.0.1:8000 2>compare.log ||
    { cat compare.log; exit 1; }
