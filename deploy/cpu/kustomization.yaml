# The goal-image model on CPUs. It is small, so each pod fetches its own copy and no shared volume is needed.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
configMapGenerator:
  - name: headway-models
    behavior: replace
    files:
      - models.yaml
  - name: headway-settings
    behavior: merge
    literals:
      - HEADWAY_MEMORY=1GB
      - HEADWAY_MAX_REQUESTS=16
patches:
  - path: deployment.yaml
  - patch: |
      $patch: delete
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: headway-cache
