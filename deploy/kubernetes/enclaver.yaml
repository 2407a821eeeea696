# hello-world as a fleet. This is the enclave's manifest, and no Kubernetes object.
version: v1
name: hello-world
ingress:
  - listen_port: 8443
sync:
  listen_port: 9443
  # The headless Service of services.yaml.
  peers: [hello-world-sync.vestibule.svc.cluster.local]
egress:
  allow:
    - hello-world-sync.vestibule.svc.cluster.local:9443
logs:
  forward: true
