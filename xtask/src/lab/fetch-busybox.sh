#!/bin/sh
# usage: fetch-busybox.sh OUTPUT
#
# Unpacks Debian's static busybox for aarch64.

use_source deb bookworm
private_apt -o APT::Architectures=arm64 update
private_apt -o APT::Architectures=arm64 -o APT::Architecture=arm64 download busybox-static
dpkg-deb -x busybox-static_*_arm64.deb unpacked
mv unpacked/bin/busybox "$1"
