apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hello-world
spec:
  # Only a ready pod is known to hold the keys. `maxUnavailable` would let a fleet of one go.
  minAvailable: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: hello-world
