#!/bin/sh
# Runs inside an enclave, under `sh -e`, as the program that init starts.

/bin/busybox --install -s /bin
cd /tmp || exit

echo "== what init set up, on Linux $(uname -rm)"
test "$1" = "two words"
test -c /dev/nsm
test -s /etc/enclaver/enclaver.yaml
test ! -e /cmd
for place in /dev /dev/pts /dev/shm /proc /run /sys /tmp; do
    grep -q " $place " /proc/mounts
done
orphan=$(sh -c 'sleep 0.2 >/dev/null & echo $!')
timeout 60 sh -c "while test -e /proc/$orphan; do sleep 0.1; done"
echo "arguments, mounts and /dev/nsm are there, and an orphan was reaped"

echo "== what the runtime prepares"
test "$(cat /sys/class/net/lo/operstate)" = down
test "$(date +%Y)" -le 2020
printf 'root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n' >/etc/passwd
serve_as() { # USER
    rm -f app.out
    su "$1" -c 'exec hello-world --direct 127.0.0.1:8000' >app.out 2>app.log &
    timeout 60 sh -c 'until grep -qs ^ready app.out; do sleep 0.1; done' || { cat app.log; exit 1; }
    test "$(wget -qO- http://127.0.0.1:8000/hello-world)" = "hello world"
    test "$1" != root || grep -q "open files *1048576" /proc/$!/limits
    kill $!
    wait $!
}
serve_as root
test "$(date +%Y)" -gt 2020
test "$(cat /proc/sys/net/core/somaxconn)" = 4096
echo "loopback is up, and the clock is set"
# The clock is now so nearly right that it is slewed, and not stepped.
serve_as root
serve_as nobody
grep -q "the clock will drift" app.log
echo "it starts again, and also without root"

echo "== an enclave refuses to simulate"
status=0
timeout 60 hello-world --simulate sim || status=$?
test "$status" = 2

echo "== the device"
vestibule-loadgen attest --nsm --environment emulated --duration 4s 2>attest.log ||
    { cat attest.log; exit 1; }
echo "the script has ended"
