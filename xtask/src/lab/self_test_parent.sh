#!/bin/sh
# Runs inside the parent, under `sh -e`. The enclave is up, so nitro-cli's stand-in only names it.

echo "== the self-test"
mount -t tmpfs none /sys/module
mount -t tmpfs none /sys/kernel
mkdir -p /run/nitro_enclaves /sys/module/nitro_enclaves/parameters /sys/kernel/mm/hugepages/hugepages-2048kB
echo 1,3 >/sys/module/nitro_enclaves/parameters/ne_cpus
echo 512 >/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages
sleep 3600 &
cat >/bin/nitro-cli <<END
#!/bin/sh
case \$1 in
describe-enclaves) echo '[]' ;;
run-enclave) echo '{"EnclaveID": "i-0lab-enc0", "EnclaveCID": 16, "ProcessID": $!}' ;;
terminate-enclave) kill $! ;;
esac
END
chmod +x /bin/nitro-cli

status=0
vestibule-loadgen self-test /test.eif --size 16MiB -n 1500 --write-cap "$WRITE_CAP" --timeout 60s \
    --environment emulated -- --link-timeout 60s --log-level warn >report 2>&1 || status=$?
cat report
test "$status" = 1
echo "evidence results $(xxd -p vestibule-self-test.json | tr -d '\n')"
