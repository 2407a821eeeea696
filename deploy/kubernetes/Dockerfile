# The pod's image: nitro-cli, the proxy and an enclave image. Its context is a folder that holds
# vestibule-proxy, enclave.eif, enclaver.yaml and launch.sh; see docs/guides/kubernetes.md.

FROM amazonlinux:2023
RUN dnf install -y aws-nitro-enclaves-cli jq && dnf clean all
COPY vestibule-proxy launch.sh /usr/local/bin/
WORKDIR /enclave
COPY enclave.eif enclaver.yaml ./
ENTRYPOINT ["launch.sh"]
