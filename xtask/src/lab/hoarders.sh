#!/bin/sh
# Runs inside the parent, under `sh -e`.

echo "== HTTP/2 clients that take no replies, emulated"
vestibule-proxy --cid 16 --bind 127.0.0.1 --admin 127.0.0.1:9001 --write-cap "$WRITE_CAP" \
    --link-timeout 5m --log-level warn >proxy.out &
timeout 120 sh -c 'until curl -fs -o /dev/null http://127.0.0.1:9001/readyz; do sleep 0.1; done'

metric() {
    curl -fsS http://127.0.0.1:9001/metrics | grep "^vestibule_$1" | cut -d' ' -f2
}
# A thousand nearly fill it, and half as many again cannot fit.
for clients in 1000 1500; do
    hoarders 127.0.0.1:8443 "$clients"
    echo "$clients clients: $(metric enclave_connections_shed_total) cut so far"
    until test "$(metric enclave_connections_open)" = 0; do sleep 1; done
done
test "$(metric enclave_connections_shed_total)" -gt 0
test "$(metric 'errors_total{side="link",cause="closed"}')" = 0
