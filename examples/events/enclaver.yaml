version: v1
name: events
settings: [ENVIRONMENT, DATABASE_URL]
ingress:
  - listen_port: 8443
    forward_to: 8000
    tls: {self_signed: [localhost]}
egress:
  allow: ["host:5432"] # `host` is the parent's loopback; list your real databases here
logs: {forward: true}
