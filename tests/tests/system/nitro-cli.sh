#!/bin/sh
# A mock of `nitro-cli describe-enclaves`, on files in the current folder. A call that is in
# `started` and never in `finished` died during its request, which would terminate a real enclave.
set -eu
test "$*" = describe-enclaves

echo $$ >>started
if [ -e hold ]; then echo $$ >>held; fi
while [ -e hold ]; do sleep 0.05; done
echo "a message from an enclave's process" >&2
cat listing
echo $$ >>finished
