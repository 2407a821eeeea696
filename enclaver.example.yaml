# A manifest with the keys that Vestibule adds to enclaver's. See docs/manifest.md.
#   vestibule-proxy check enclaver.example.yaml --egress kms.eu-west-1.amazonaws.com:443
version: v1
name: example

ingress:
  - listen_port: 8443
  - listen_port: 9443
    tls:
      # Added: the names in the certificate of a key that is made in the enclave.
      self_signed: [api.example.com]
    # Added: the enclave does not learn this port's clients' addresses.
    hide_client_address: true

# Added: the enclave's logs and panics go to the parent's log.
logs:
  forward: true

# These rules are validated, and `check --egress` decides by them. No egress is carried yet.
egress:
  allow:
    # Added: a port after any rule.
    - kms.*.amazonaws.com:443
    - 10.0.0.0/16:5432
    - "**.example.com" # YAML needs quotes around a leading *
  deny:
    - admin.example.com
