#!/bin/sh
# Runs inside the level 1 guest, under `sh -e`. CID 1 is the guest itself.

echo "== the transport's tests, on real VSOCK"
VESTIBULE_TEST_VSOCK=1 VESTIBULE_TEST_RING=1 sockets --color never

echo "== the proxy and the runtime, on real VSOCK"
hello-world --lab sim --plain 8443 --log-level warn >app.out &
app=$!
timeout 120 sh -c "until grep -q ^ready app.out; do sleep 0.1; done"

head -c 16777216 /dev/urandom >upload
sent=$(sha256sum upload | cut -d' ' -f1)
check_route() { # NAME PORT ADMIN_PORT
    test "$(curl -fsS --data-binary @upload "http://127.0.0.1:$2/sha256")" = "$sent"
    curl -fsS -o "download.$1" "http://127.0.0.1:$2/bytes/16777216"
    spliced=$(curl -fsS "http://127.0.0.1:$3/metrics" |
        grep "route=\"$1\",toward=\"vsock\",method=\"spliced\"" | cut -d' ' -f2)
    echo "$driver, $1: a 16 MiB upload arrived whole, and $spliced bytes were spliced toward VSOCK"
    test "$spliced" -gt 15000000
}
for driver in io-uring epoll; do
    vestibule-proxy --cid 1 --bind 127.0.0.1 --admin 127.0.0.1:9001 --driver "$driver" \
        --log-level error >"link.$driver" &
    link=$!
    vestibule-proxy --forward tcp:127.0.0.1:8444=vsock:1:8443 --admin 127.0.0.1:9002 \
        --driver "$driver" --log-level error >"raw.$driver" &
    raw=$!
    for output in "link.$driver" "raw.$driver"; do
        timeout 120 sh -c "until grep -q ^ready $output; do sleep 0.1; done"
    done
    check_route link 8443 9001
    check_route raw 8444 9002
    cmp download.link download.raw
    kill "$link" "$raw"
    wait "$link" "$raw"
done
kill "$app"
wait

echo "== curl under the supervisor, with transparent egress on real VSOCK"
printf 'version: v1\nname: lab\negress: {allow: [files.test]}\n' >egress.yaml
mkdir -p /etc
echo "192.0.2.10 files.test" >/etc/hosts
ip address add 192.0.2.10/32 dev lo
httpd -f -p 192.0.2.10:8000 &
server=$!
vestibule-proxy --manifest egress.yaml --cid 1 --link-timeout 30s --exit-with-program --log-level error >egress.out &
proxy=$!
# The enclave's side has routes and an /etc of its own. VSOCK alone crosses a network namespace.
unshare -nm sh -ec 'mount -t tmpfs etc /etc
    exec vestibule-init --lab sim --manifest egress.yaml --log-level warn -- \
        env -i /bin/curl -fsS -o fetched http://files.test:8000/upload'
wait "$proxy"
kill "$server"
cmp fetched upload
echo "a 16 MiB download arrived whole"

echo "== a supervised program that is not root cannot open VSOCK"
printf 'version: v1\nname: lab\n' >closed.yaml
dial_as() { # UID:GID
    vestibule-init --lab sim --manifest closed.yaml --user "$1" --log-level warn -- \
        socat /dev/null VSOCK-CONNECT:1:17010
}
dial_as 0:0
if dial_as 1000:1000 2>refusal; then exit 1; fi
grep 'socket(40.*not permitted' refusal

echo "== the three paths"
vestibule-loadgen compare --lab -n 20000 2>compare.log || { cat compare.log; exit 1; }
