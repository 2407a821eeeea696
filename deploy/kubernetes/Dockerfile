# The pod's image: nitro-cli, the proxy and an enclave image. Its context is a folder that holds
# vestibule-proxy and enclave.eif; see docs/guides/kubernetes.md.

FROM amazonlinux:2023
RUN dnf install -y aws-nitro-enclaves-cli && dnf clean all
COPY vestibule-proxy /usr/local/bin/
WORKDIR /enclave
COPY enclave.eif ./
ENTRYPOINT ["vestibule-proxy", "run", "enclave.eif"]
