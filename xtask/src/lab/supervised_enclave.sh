#!/bin/sh
# Runs inside an enclave, under `sh -e`, as the supervised program of a user that is not root.

cd /tmp || exit
/bin/busybox mkdir bin
/bin/busybox --install -s bin
PATH=/tmp/bin:/bin

test "$(id -u)" = 1000
test "$GREETING" = "two words"
test -c /dev/nsm
if cat /dev/nsm 2>refusal; then exit 1; fi
grep -q "can't open.*Permission denied" refusal
if vestibule-loadgen http http://parent/ --connect vsock:3:8000 -n 1 >refusal 2>&1; then exit 1; fi
grep -q 'vsock:3:8000: Operation not permitted' refusal
grep -q 'NoNewPrivs:.1' /proc/self/status
echo "this user can open neither /dev/nsm nor VSOCK, and can gain no privileges"

test "$(cat /run/kept)" = "from the image"
cp /bin/busybox echo
./echo "this ran from /tmp" >/dev/stdout
test "$(hostname) $(hostname -i) $HOME" = "enclave 127.0.0.1 /"
test "$(id -G)" = "1000 60"
echo "it has its image's /run and /tmp, a host name, a home and its groups"

wget -q -O by-proxy http://host:8000/file
env -i /tmp/bin/wget -q -O transparent http://host:8000/file
if env -i /tmp/bin/wget -q http://host:8001/file; then exit 1; fi
echo "both kinds of egress work, and a denied port does not"
httpd -p 8081
exec httpd -f -p 8080
