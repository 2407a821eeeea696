#!/bin/sh
# Runs inside the level 1 guest, under `sh -e`. CID 1 is the guest itself.

echo "== the transport's tests, on real VSOCK"
VESTIBULE_TEST_VSOCK=1 sockets --color never

echo "== the proxy and the runtime, on real VSOCK"
hello-world --lab sim --plain 8443 --log-level warn >app.out &
app=$!
vestibule-proxy --cid 1 --bind 127.0.0.1 --admin 127.0.0.1:9001 --log-level error >link.out &
link=$!
vestibule-proxy --forward tcp:127.0.0.1:8444=vsock:1:8443 --admin 127.0.0.1:9002 >raw.out &
raw=$!
for output in app.out link.out raw.out; do
    timeout 120 sh -c "until grep -q ^ready $output; do sleep 0.1; done"
done

head -c 16777216 /dev/urandom >upload
sent=$(sha256sum upload | cut -d' ' -f1)
check_route() { # NAME PORT ADMIN_PORT
    test "$(curl -fsS --data-binary @upload "http://127.0.0.1:$2/sha256")" = "$sent"
    curl -fsS -o "download.$1" "http://127.0.0.1:$2/bytes/16777216"
    spliced=$(curl -fsS "http://127.0.0.1:$3/metrics" |
        grep "route=\"$1\",toward=\"vsock\",method=\"spliced\"" | cut -d' ' -f2)
    echo "$1: a 16 MiB upload arrived whole, and $spliced bytes were spliced toward VSOCK"
    test "$spliced" -gt 15000000
}
check_route link 8443 9001
check_route raw 8444 9002
cmp download.link download.raw
kill "$app" "$link" "$raw"
wait

echo "== the three paths"
vestibule-loadgen compare --lab -n 20000 2>compare.log || { cat compare.log; exit 1; }
