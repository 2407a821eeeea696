#!/bin/bash
# usage: package.sh NAME SUPERVISOR NODE_MODULES
# Fills ./rootfs with one of this machine's programs, as a Dockerfile would. It has no /etc/hosts.
set -euo pipefail
sources=$(dirname "$0")

copy() { cp -RL --parents -t rootfs "$@"; }
install_program() { install -D "$(readlink -f "$(command -v "$1")")" "rootfs/usr/bin/$1"; }

mkdir -p rootfs/{app,dev,proc,etc/certs,home/app,run/app,tmp/app}
install_program env
case $1 in
nginx)
    install_program nginx
    cp "$sources/nginx.conf" rootfs/app
    ;;
gunicorn)
    install -D /usr/bin/python3 rootfs/usr/bin/python3
    copy "$(/usr/bin/python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
    copy /usr/lib/python3/dist-packages/{gunicorn,pkg_resources}
    cp "$sources/wsgi.py" rootfs/app
    ;;
node)
    install_program node
    # Debian's keeps some of its own modules there.
    if [ -d /usr/share/nodejs ]; then copy /usr/share/nodejs; fi
    cp -R "$sources/app.mjs" "$3" rootfs/app
    ;;
go) CGO_ENABLED=0 GOCACHE=$PWD/go go build -o rootfs/app/app "$sources/app.go" ;;
java)
    jlink --add-modules jdk.httpserver --output rootfs/opt/java
    javac -d rootfs/app "$sources/App.java"
    ;;
redis) install_program redis-server ;;
esac

# ldd fails on scripts and static programs.
find rootfs "$2" -type f \( -perm -u+x -o -name '*.so' \) -exec ldd {} + 2>/dev/null >libraries || true
mapfile -t libraries < <(grep -o '\s/\(usr/\)\?lib[^ ]*' libraries | tr -d ' \t' | sort -u)
copy "${libraries[@]}"

cp cert.pem rootfs/app
printf 'root:x:0:0::/root:\napp:x:1000:1000::/home/app:\n' >rootfs/etc/passwd
printf 'root:x:0:\napp:x:1000:\ncerts:x:60:app\n' >rootfs/etc/group
printf for-the-group >rootfs/etc/certs/key
printf kept-in-run >rootfs/run/app/note
chmod -R a+rX rootfs
chmod 640 rootfs/etc/certs/key
chmod 1777 rootfs/tmp
chgrp 60 rootfs/etc/certs/key
chown -R 1000:1000 rootfs/{home,run,tmp}/app
tar -C rootfs -cf layer.tar .
