#!/usr/bin/env bash
# usage: enclave.sh DIR [ORIGIN...]
# Runs service.py in a simulated enclave, for the tests of both clients. DIR gets policy.yaml, a
# client's certificate, and a server's for impostors. The programs are those on the PATH.
set -euo pipefail
service=$(realpath "$(dirname "$0")/service.py")
cd "$1"
shift

certify() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj "/CN=$1" \
        -keyout "$1.key" -out "$1.pem" "${@:2}" 2>/dev/null
}
certify authority
certify impostor
certify billing -CA authority.pem -CAkey authority.key -addext basicConstraints=CA:FALSE

origins=$(printf '"%s",' https://app.test "$@")
cat >enclaver.yaml <<END
version: v1
name: clients
ingress:
  - {listen_port: 443, forward_to: 8080, tls: {self_signed: [localhost]}, browser_origins: [$origins]}
  - listen_port: 9443
    forward_to: 8081
    tls: {self_signed: [localhost], key_type: rsa, client_ca: "$(tr -d '\n' <authority.pem)"}
    browser_origins: [$origins]
  - {listen_port: 7000, forward_to: 8082, protocol: tcp, tls: {self_signed: [localhost]}}
END
exec vestibule-proxy run --simulate . --manifest enclaver.yaml --drain-timeout 1s \
    --publish 0:443 --publish 0:9443 --publish 0:7000 \
    --supervise -- python3 "$service"
