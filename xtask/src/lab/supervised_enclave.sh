#!/bin/sh
# Runs inside a level 3 enclave, under `sh -e`, as the supervised program.

/bin/busybox --install -s /bin
cd /tmp || exit

wget -q -O by-proxy http://host:8000/file
env -i wget -q -O transparent http://host:8000/file
if env -i wget -q http://host:8001/file; then exit 1; fi
echo "both ways out work, and a denied port does not"
exec httpd -f -p 8080
