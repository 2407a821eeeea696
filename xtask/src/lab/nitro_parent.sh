#!/bin/sh
# Runs inside the level 3 parent, under `sh -e`, once the enclave has sent its heartbeat.

vestibule-proxy --cid 16 --bind 127.0.0.1 --write-cap "$WRITE_CAP" --link-timeout 30s \
    --log-level error >proxy.out &
timeout 120 sh -c 'until grep -qs ^ready proxy.out; do sleep 0.1; done'
url=https://127.0.0.1:8443

echo "== requests over TLS, through the proxy"
test "$(curl -kfsS --http1.1 "$url/hello-world")" = "hello world"
head -c 100000 /dev/urandom >upload
test "$(curl -kfsS --http2 --data-binary @upload "$url/sha256")" = "$(sha256sum upload | cut -d' ' -f1)"
curl -kfsS -o document -D headers -w '%{certs}' "$url/attestation?nonce=$NONCE" >certificate
sed -n 's/^date: //p' headers >reply-date

echo "== QEMU does not sign, so verify must refuse"
for source in document "$url"; do
    status=0
    vestibule-attest verify "$source" --nonce "$NONCE" --policy /policy.yaml 2>refusal || status=$?
    cat refusal
    test "$status" = 1
    grep -q '^refused.*ES384' refusal
done

for file in document certificate reply-date; do
    echo "evidence $file $(xxd -p "$file" | tr -d '\n')"
done
