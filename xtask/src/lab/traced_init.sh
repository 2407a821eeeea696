#!/bin/busybox sh
# shellcheck shell=sh
# Stands in for init, and becomes vestibule-init under strace. With -D the tracer is the one that
# forks, so init stays process 1.

/bin/busybox ln -s /rootfs/lib /rootfs/lib64 /
exec /rootfs/bin/strace -D -f -qq -s 0 -o /dev/console -e signal=none -e status=successful,failed \
    -e "inject=$LATER:error=ENOSYS" /rootfs/bin/vestibule-init
