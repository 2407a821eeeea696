# hello-world's manifest. It has only enclaver's keys, so enclaver can load it too.
# enclaver.example.yaml shows the keys that Vestibule adds, and docs/reference/manifest.md explains all.
version: v1
name: hello-world
target: hello-world:enclave
sources:
  app: hello-world:latest
ingress:
  - listen_port: 8443
