# All of the manifest but its end, which is your clients' authority, indented by eight spaces.
version: v1
name: signer
logs: {forward: true}
metrics: {forward: true}
ingress:
  - listen_port: 8444 # anyone may fetch the key's document
    tls: {self_signed: [key.signer.example.com]}
  - listen_port: 8443 # only certified clients may sign
    tls:
      self_signed: [signer.example.com]
      client_ca: |
