# A Network Load Balancer that passes TCP through. TLS ends in the enclave, as attestation and
# ACME's TLS-ALPN-01 both need, so give it no certificate.
apiVersion: v1
kind: Service
metadata:
  name: hello-world
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-scheme: internet-facing
    service.beta.kubernetes.io/aws-load-balancer-nlb-target-type: ip
    service.beta.kubernetes.io/aws-load-balancer-attributes: load_balancing.cross_zone.enabled=true
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-protocol: http
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-port: "9100"
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-path: /readyz
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-interval: "10"
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-healthy-threshold: "2"
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-unhealthy-threshold: "2"
    # A draining pod fails its health check, and by default that resets its connections.
    # By default, too, a pod would see the load balancer's address in place of the client's.
    service.beta.kubernetes.io/aws-load-balancer-target-group-attributes: target_health_state.unhealthy.connection_termination.enabled=false,preserve_client_ip.enabled=true
spec:
  type: LoadBalancer
  loadBalancerClass: service.k8s.aws/nlb
  allocateLoadBalancerNodePorts: false
  selector:
    app.kubernetes.io/name: hello-world
  ports:
    - name: https
      port: 443
      targetPort: https
---
# The name under which enclaves find each other: one address for each pod.
apiVersion: v1
kind: Service
metadata:
  name: hello-world-sync
spec:
  clusterIP: None
  # A pod that is shutting down still holds the keys, and may hold the newest state.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: hello-world
  ports:
    - name: sync
      port: 9443
      targetPort: sync
