# Scraping, alerts and a dashboard. It needs the Prometheus Operator, and Grafana's dashboard sidecar.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - service-monitor.yaml
  - alerts.yaml
configMapGenerator:
  - name: headway-dashboard
    namespace: headway
    files:
      - headway.json=dashboard.json
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"
patches:
  - target: {kind: NetworkPolicy, name: headway}
    patch: |
      - op: add
        path: /spec/ingress/0/from/-
        value:
          namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
