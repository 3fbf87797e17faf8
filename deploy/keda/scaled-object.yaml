apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: headway
  namespace: headway
spec:
  scaleTargetRef:
    name: headway
  minReplicaCount: 2
  maxReplicaCount: 8
  advanced:
    horizontalPodAutoscalerConfig:
      # A replica is slow to start, and a queue is empty well before its GPU is idle: so go down slowly.
      behavior:
        scaleUp:
          policies:
            - {type: Pods, value: 2, periodSeconds: 120}
        scaleDown:
          stabilizationWindowSeconds: 900
          policies:
            - {type: Pods, value: 1, periodSeconds: 600}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        query: sum(avg_over_time(headway_queued_tokens{namespace="headway"}[1m]))
        threshold: "2000" # For each replica.
        ignoreNullValues: "false" # A missing scrape is not an empty queue.
    # Slow streams can take every place and leave the queue empty.
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        query: sum(headway_open_streams{namespace="headway"})
        threshold: "48" # Three quarters of HEADWAY_MAX_STREAMS.
        ignoreNullValues: "false"
