# Replicas that follow queued tokens and open streams. It needs KEDA, and a Prometheus that scrapes Headway.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - scaled-object.yaml
patches:
  # Otherwise each apply would reset the count.
  - target: {kind: Deployment, name: headway}
    patch: |
      - {op: remove, path: /spec/replicas}
