apiVersion: v1
kind: Namespace
metadata:
  name: vestibule
  labels:
    # A rollout waits until the load balancer, too, finds each new pod healthy.
    elbv2.k8s.aws/pod-readiness-gate-inject: enabled
    # The baseline level refuses the pod's seccomp profile.
    pod-security.kubernetes.io/enforce: privileged
