#!/bin/sh
# Runs inside the parent, under `sh -e`, beside `streams_enclave.sh`.
# shellcheck source=xtask/src/lab/proxies.sh
. /proxies.sh
start_proxies io-uring

echo "== an attested stream, under a simulated NSM"
for file in policy.yaml root.pem greeting; do
    curl -fsS --retry 20 --retry-all-errors -O "http://127.0.0.1:8080/$file"
done
vestibule-attest request --http2 --policy policy.yaml --allow-simulated https://127.0.0.1:8443/greeting >reply
cmp reply greeting
cat reply

echo "== a peer that writes and closes at once"
echo "the last words" | socat -u -t 0 - VSOCK-CONNECT:16:8082
ending=$(curl -fsS --retry 20 --retry-all-errors http://127.0.0.1:8080/ending 2>/dev/null)
echo "the program saw a $ending end"
test "$ending" = clean

echo "== proxies that stop for 3 s under separate writes of 200 bytes, on Linux $(uname -r)"
for line in $(seq 6000); do printf '%0199d\n' "$line"; done >wanted
for route in link:8081 raw:9081; do
    clients=
    for client in 1 2 3 4; do
        socat -u "TCP:127.0.0.1:${route#*:}" "CREATE:got.$client" &
        clients="$clients $!"
    done
    timeout 60 sh -c 'until test -s got.4; do sleep 0.05; done'
    for _ in 1 2; do
        signal_proxies STOP
        sleep 3
        signal_proxies CONT
        sleep 0.3
    done
    for client in $clients; do wait "$client"; done
    for client in 1 2 3 4; do cmp "got.$client" wanted; done
    rm got.*
    echo "${route%:*}: four floods arrived whole"
done
