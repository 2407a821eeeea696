#!/bin/bash
# Makes ./rootfs without Docker, from this machine's Python, the app and its requirements. It also
# gets the libraries of vestibule-init, which a static build of that would not need.
set -euo pipefail

python=/usr/bin/python3
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
rm -rf rootfs
install -D -m 644 app.py rootfs/app/app.py
"$python" -m venv "$scratch"
"$scratch/bin/pip" install --quiet --disable-pip-version-check --no-compile \
    --target rootfs/app --requirement requirements.txt

library=$("$python" -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
tar -c -C / --dereference --exclude __pycache__ --exclude 'config-3*' --exclude test \
    "${python#/}" "${library#/}" | tar -x -C rootfs
find rootfs -name '*.so*' -print0 |
    xargs -0 ldd "$python" "$(command -v vestibule-init)" 2>/dev/null |
    grep -oE '(=> |^\s)/\S+' | grep -oE '/\S+' | grep -vF "$PWD/rootfs" | sort -u |
    xargs cp --dereference --parents --target-directory rootfs
chmod -R a+rX rootfs
