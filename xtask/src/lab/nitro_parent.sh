#!/bin/sh
# Runs inside the parent, under `sh -e`, once the enclave has sent its heartbeat.

vestibule-proxy --cid 16 --bind 127.0.0.1 --write-cap "$WRITE_CAP" --link-timeout 30s \
    --admin 127.0.0.1:9100 --log-level error >proxy.out &
# The heartbeat comes before the program has started.
timeout 120 sh -c 'until curl -fs -o /dev/null http://127.0.0.1:9100/readyz; do sleep 0.5; done'
url=https://127.0.0.1:8443

echo "== requests over TLS, through the proxy"
test "$(curl -kfsS --http1.1 "$url/hello-world")" = "hello world"
head -c 100000 /dev/urandom >upload
test "$(curl -kfsS --http2 --data-binary @upload "$url/sha256")" = "$(sha256sum upload | cut -d' ' -f1)"
curl -kfsS -o document -D headers -w '%{certs}' "$url/attestation?nonce=$NONCE" >certificate
sed -n 's/^date: //p' headers >reply-date

echo "== QEMU does not sign, so verify must refuse"
expect_refusal() { # SOURCE STATUS
    status=0
    vestibule-attest verify "$1" --nonce "$NONCE" --policy /policy.yaml 2>refusal || status=$?
    cat refusal
    test "$status" = "$2"
    grep -q ES384 refusal
}
expect_refusal "$url" 1
# As a file, it is no well-formed document.
expect_refusal document 2

for file in document certificate reply-date; do
    echo "evidence $file $(xxd -p "$file" | tr -d '\n')"
done
