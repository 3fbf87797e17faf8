apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: headway
  namespace: headway
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: headway
  endpoints:
    - {port: http, path: /metrics, interval: 10s}
