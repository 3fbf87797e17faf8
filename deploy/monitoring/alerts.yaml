# docs/operations.md says what to do about each.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: headway
  namespace: headway
spec:
  groups:
    - name: headway
      rules:
        - alert: HeadwayDown
          expr: |
            absent(headway_model_ready{namespace="headway"}) or max by (namespace) (headway_model_ready) == 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No replica has a model that is ready.
        - alert: HeadwayGoldenFailed
          expr: headway_golden_passed == 0
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.model }} on {{ $labels.pod }} fails its golden check."
        - alert: HeadwayGoldenStale
          expr: headway_golden_age_seconds > 1800
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.model }} on {{ $labels.pod }} has had no golden check for half an hour."
        - alert: HeadwayWeightsChanged
          expr: |
            count by (namespace, model) (group by (namespace, model, revision) (last_over_time(headway_model_info[1h]))) > 1
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.model }} has been loaded with {{ $value }} different weights within an hour."
        - alert: HeadwayModelNotReady
          expr: headway_model_ready == 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.model }} on {{ $labels.pod }} is not ready."
        - alert: HeadwaySlow
          expr: |
            histogram_quantile(0.95,
              sum by (namespace, model, le) (rate(headway_stage_seconds_bucket{stage="total"}[5m]))) > 2.5
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "One answer in twenty from {{ $labels.model }} takes over 2.5 s."
        - alert: HeadwayVramHigh
          expr: headway_vram_reserved_bytes > 1.25 * headway_memory_budget_bytes
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.pod }} holds more GPU memory than its budget allows."
        - alert: HeadwayRefusing
          expr: |
            sum by (namespace) (rate(headway_requests_total{status="429"}[5m]))
              / sum by (namespace) (rate(headway_requests_total{route!~"/health.*|/metrics"}[5m])) > 0.05
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Over 5% of requests are refused for lack of room.
        - alert: HeadwayErrors
          expr: |
            sum by (namespace) (rate(headway_requests_total{status=~"5..", route!~"/health.*"}[5m]))
              / sum by (namespace) (rate(headway_requests_total{route!~"/health.*|/metrics"}[5m])) > 0.01
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Over 1% of requests fail in the server.
