# kubectl apply -k deploy/kubernetes. See docs/guides/kubernetes.md. It has not run on EKS.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# The namespace is also part of the peers' name in enclaver.yaml.
namespace: vestibule
resources:
  - namespace.yaml
  - services.yaml
  - deployment.yaml
  - disruption-budget.yaml
images:
  - name: hello-world-pod
    newName: registry.example.com/hello-world-pod
    newTag: "1"
