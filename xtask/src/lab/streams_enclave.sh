#!/bin/sh
# Runs inside an enclave, under `sh -e`. The supervisor then simulates the NSM, which it would refuse
# to do beside a real one.

/bin/busybox --install -s /bin
date -s "@$NOW" >/dev/null
rm /dev/nsm
mkdir /sim
echo "hello from $(uname -r)" >/sim/greeting
cat >/flood <<'END'
#!/bin/sh
for line in $(seq 6000); do printf '%0199d\n' "$line"; done
END
# It reports how its input ended, to whoever asks next.
cat >/sink <<'END'
#!/bin/sh
if cat >/dev/null; then echo clean; else echo reset; fi >/sim/ending
END
chmod +x /flood /sink
exec vestibule-init --lab /sim --write-cap "$WRITE_CAP" -- sh -ec '
    nc -ll -p 8081 -e /flood &
    nc -ll -p 8082 -e /sink &
    httpd -h /sim -p 8090
    exec httpd -f -h /sim -p 8080'
