#!/bin/sh
# Runs inside the parent, under `sh -e`, once the supervised enclave has sent its heartbeat.

echo "== busybox under the supervisor"
head -c 100000 /dev/urandom >file
httpd -p 8000
httpd -p 8001
vestibule-proxy --manifest /enclaver.yaml --settings /lab.env --cid 16 --bind 127.0.0.1 --write-cap "$WRITE_CAP" \
    --link-timeout 30s --admin 127.0.0.1:9100 --exit-with-program >proxy.out &
proxy=$!
timeout 120 sh -c 'until curl -fs -o /dev/null http://127.0.0.1:9100/readyz; do sleep 0.5; done'

curl -fsS http://127.0.0.1:8080/transparent | cmp - file
curl -kfsS https://127.0.0.1:8443/by-proxy | cmp - file
echo "the file came back whole, as bytes and over TLS"

curl -kfsS "https://127.0.0.1:8443/attestation?nonce=$(xxd -p -l 16 file)" | xxd -p | tr -d '\n' >document
# In CBOR: the key 16, and 48 bytes.
grep -q "105830$PCR16" document
echo "the device's PCR16 is the one that vestibule-image computed"

vestibule-proxy drain --cid 16
status=0
wait "$proxy" || status=$?
test "$status" = 143
