#!/bin/sh
# For a parent's script: one proxy with links, and one with raw routes from port 9NNN to 8NNN.

start_proxies() { # DRIVER
    set -- --write-cap "$WRITE_CAP" --driver "$1" --drain-timeout 1s --log-level warn
    vestibule-proxy --manifest /enclaver.yaml --cid 16 --bind 127.0.0.1 --link-timeout 60s \
        --admin 127.0.0.1:9100 "$@" >link.out &
    link_proxy=$!
    for port in 080 081 082; do set -- "$@" "--forward=tcp:127.0.0.1:9$port=vsock:16:8$port"; done
    vestibule-proxy --admin 127.0.0.1:9101 "$@" >raw.out &
    raw_proxy=$!
    for admin in 9100 9101; do
        timeout 120 sh -c "until curl -fs -o /dev/null http://127.0.0.1:$admin/readyz; do sleep 0.5; done"
    done
}

signal_proxies() { kill "-$1" "$link_proxy" "$raw_proxy"; }

stop_proxies() {
    signal_proxies TERM
    wait "$link_proxy" "$raw_proxy"
}

metric() { # ADMIN_PORT PATTERN
    curl -fsS "http://127.0.0.1:$1/metrics" | grep "^vestibule_$2" | cut -d' ' -f2
}

wait_for_connections() { # COUNT
    for _ in $(seq 40); do
        if [ "$(metric 9100 'enclave_connections_open{')" = "$1" ]; then return; fi
        sleep 0.5
    done
    echo "the enclave has $(metric 9100 'enclave_connections_open{') connections, and not $1"
    return 1
}
