#!/bin/sh
# usage: build-qemu.sh OUTPUT x86_64|aarch64
#
# Builds the smallest QEMU that has an NSM, which no Debian binary has.

output=$1
arch=$2
venv=$PWD/venv
use_source deb-src bookworm-backports
private_apt update
private_apt source --download-only --tar-only qemu/bookworm-backports
mkdir source
tar -xf qemu_10.*.orig.tar.xz -C source --strip-components=1

python3 -m venv venv
venv/bin/pip install --quiet meson==1.5.0 pycotap==1.3.1 distlib

cd source || exit
# Debian strips the firmware that these folders need.
sed -i "/subdir('pc-bios')/d; /subdir('tests')/d" meson.build
devices="NITRO_ENCLAVE MICROVM"
if [ "$arch" = aarch64 ]; then
    devices="ARM_VIRT ARM_V7M ARM_GICV3 VIRTIO_NSM VHOST_USER_VSOCK VIRTIO_SERIAL"
    # A document has only the PCRs that are locked, and only x86_64's machine locks them. This has
    # the device take its first sixteen from a file, as they are to be shown, and lock them.
    sed -i '/vnsm->vq = virtio_add_queue/a\
    g_autofree char *pcrs = NULL;\
    gsize length = 0;\
    g_assert(g_file_get_contents("pcrs", &pcrs, &length, NULL) && length == 16 * 48);\
    for (int i = 0; i < 16; i++) { memcpy(vnsm->pcrs[i].data, pcrs + 48 * i, 48); lock_pcr(vnsm, i); }' \
        hw/virtio/virtio-nsm.c
    grep -q g_file_get_contents hw/virtio/virtio-nsm.c
fi
for device in $devices; do echo "CONFIG_$device=y"; done >"configs/devices/$arch-softmmu/lab.mak"
./configure --python="$venv/bin/python3" --disable-download --target-list="$arch-softmmu" \
    --without-default-features --without-default-devices "--with-devices-$arch=lab" \
    --enable-tcg --enable-libcbor --enable-gnutls --enable-vhost-user --enable-fdt=system \
    --disable-install-blobs --disable-docs --disable-werror --disable-debug-info
ninja -C build -j "$(nproc)" "qemu-system-$arch"
mv "build/qemu-system-$arch" "$output"
