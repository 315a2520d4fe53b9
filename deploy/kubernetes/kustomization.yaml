apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sctnode
resources: [config.yaml, node.yaml, workers.yaml, backup.yaml]
images:
  # No image is published. Build the Dockerfile, push it, and name it here.
  - { name: sctnode, newName: registry.invalid/sctnode, newTag: 0.1.0 }
