#!/bin/sh
# usage: build-qemu.sh OUTPUT
#
# Builds the smallest QEMU that has the `nitro-enclave` machine, which no Debian binary has.
# The source is Debian's, fetched with a private apt state, so the system's stays as it is.
set -eu

output=$1
work=$(mktemp -d "$output.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"

# shellcheck disable=SC2016 # apt expands $(REPO_URI)
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | head -n 1)
echo "deb-src $mirror bookworm-backports main" >sources.list
mkdir -p lists/partial
private_apt() {
    apt-get -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=- \
        -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work" -o APT::Sandbox::User="$(id -un)" "$@"
}
private_apt update
private_apt source --download-only --tar-only qemu/bookworm-backports
mkdir source
tar -xf qemu_10.*.orig.tar.xz -C source --strip-components=1

python3 -m venv venv
venv/bin/pip install --quiet meson==1.5.0 pycotap==1.3.1 distlib

cd source
# Debian strips the firmware that these folders need.
sed -i "/subdir('pc-bios')/d; /subdir('tests')/d" meson.build
printf 'CONFIG_NITRO_ENCLAVE=y\nCONFIG_MICROVM=y\n' >configs/devices/x86_64-softmmu/lab.mak
./configure --python="$work/venv/bin/python3" --disable-download --target-list=x86_64-softmmu \
    --without-default-features --without-default-devices --with-devices-x86_64=lab \
    --enable-tcg --enable-libcbor --enable-gnutls --enable-vhost-user --enable-fdt=system \
    --disable-install-blobs --disable-docs --disable-werror --disable-debug-info
ninja -C build -j "$(nproc)" qemu-system-x86_64
mv build/qemu-system-x86_64 "$output"
