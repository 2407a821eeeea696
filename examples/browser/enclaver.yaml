version: v1
name: words
ingress:
  - listen_port: 8443
    tls: {self_signed: [localhost]}
    browser_origins: ["http://localhost:5173"]
