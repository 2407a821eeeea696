#!/bin/sh
# Runs inside the parent, under `sh -e`. The enclave serves plain HTTP on port 8080.
# shellcheck source=xtask/src/lab/proxies.sh
. /proxies.sh

echo "== uploads and downloads, from Linux $(uname -r)"
head -c 4194304 /dev/urandom >upload
sent=$(sha256sum upload | cut -d' ' -f1)
hello-world --simulate sim --direct 127.0.0.1:8000 --log-level warn >direct.out &
for driver in epoll io-uring; do
    start_proxies "$driver"
    curl -fsS --retry 20 --retry-connrefused -o direct http://127.0.0.1:8000/bytes/4194304
    for route in link:8080:9100 raw:9080:9101; do
        url=http://127.0.0.1:$(echo "$route" | cut -d: -f2)
        test "$(curl -fsS --data-binary @upload "$url/sha256")" = "$sent"
        curl -fsS "$url/bytes/4194304" | cmp - direct
        spliced=$(metric "${route##*:}" "bytes_total{route=\"${route%%:*}\",toward=\"vsock\",method=\"spliced\"")
        echo "$driver, ${route%%:*}: 4 MiB arrived whole each way, and $spliced bytes were spliced"
        test "$spliced" -gt 3000000
    done
    if [ "$driver" = epoll ]; then stop_proxies; fi
done

echo "== clients that leave"
for _ in 1 2 3 4 5; do
    (curl -fs --limit-rate 1k --max-time 8 -o /dev/null http://127.0.0.1:9080/bytes/1000000000 || true) &
done
wait_for_connections 5
wait_for_connections 0
echo "five abandoned raw downloads were closed in the enclave"

echo "== a burst"
vestibule-loadgen http http://enclave/hello-world --connect vsock:16:8080 --environment emulated \
    -c 500 -n 500 --timeout 60s >burst.log 2>&1 || { cat burst.log; exit 1; }
echo "500 raw connections at once were all served"

echo "== the three paths"
vestibule-loadgen compare --environment emulated -n 3000 -c 20 \
    --full tcp:127.0.0.1:8080 --no-proxy vsock:16:8080 --direct tcp:127.0.0.1:8000 2>compare.log ||
    { cat compare.log; exit 1; }
stop_proxies
sleep 2
