#!/bin/sh
# usage: unshare --mount --uts native.sh [NAME=VALUE]... PROGRAM...
# Runs a program among the files of ./rootfs, with what a container's runtime would give it.
set -e

hostname container
(cat /etc/hosts; echo 127.0.0.1 container) >rootfs/etc/hosts
cp /etc/resolv.conf rootfs/etc
mount --bind /dev rootfs/dev
mount -t proc proc rootfs/proc
exec >native.log 2>&1
chown 1000 native.log
export HOME=/home/app
exec chroot --userspec 1000:1000 --groups 60 rootfs /usr/bin/env --chdir /tmp/app "$@"
