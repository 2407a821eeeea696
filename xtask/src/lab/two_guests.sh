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

echo "== beside socat: 100 keep-alive clients, five interleaved rounds, emulated"
socat -b "$WRITE_CAP" TCP-LISTEN:8444,bind=127.0.0.1,fork,nodelay,backlog=4096 \
    VSOCK-CONNECT:16:8443 2>socat.log &
timeout 120 sh -c "until curl -fs -o /dev/null http://127.0.0.1:8444/hello-world; do sleep 0.5; done"
rate() { # PORT
    wrk -t1 -c100 -d3s --timeout 30s "http://127.0.0.1:$1/hello-world" >wrk.out
    if grep -e errors -e Non-2xx wrk.out >&2; then return 1; fi
    awk '/^Requests\/sec:/ { print $2 }' wrk.out
}
for _ in 1 2 3 4 5; do
    theirs=$(rate 8444)
    # socat's children must be gone before our turn.
    timeout 120 sh -c 'while pidof socat | grep -q " "; do sleep 0.2; done'
    ours=$(rate 8443)
    echo "$ours $theirs" | awk '{ print $1 / $2, $1, $2 }' >>rounds
done
sort -n rounds | awk 'NR == 3 {
    printf "the median round: %d req/s over links, and %d through socat\n", $2, $3
    printf "%.1f times socat\n", $1
}'
