# The manifest of the image that `vestibule-loadgen self-test` runs.
version: v1
name: self-test
ingress:
  - listen_port: 8080
  - listen_port: 8443
