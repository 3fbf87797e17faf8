# Robometer-4B on GPUs. docs/operations.md explains each part.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: headway
labels:
  - pairs:
      app.kubernetes.io/name: headway
    includeSelectors: true
resources:
  - namespace.yaml
  - secret.yaml
  - cache.yaml
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
  - network-policy.yaml
# A generated name ends in a hash of the contents, so a change rolls the pods.
configMapGenerator:
  - name: headway-models
    files:
      - models.yaml
  - name: headway-settings
    literals:
      - HEADWAY_CONFIG=/config/models.yaml
      - HEADWAY_MEMORY=12GB
      - HEADWAY_DRAIN_SECONDS=10
      - HEADWAY_SHUTDOWN_SECONDS=60
