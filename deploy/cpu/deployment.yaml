apiVersion: apps/v1
kind: Deployment
metadata:
  name: headway
spec:
  template:
    spec:
      tolerations: null
      containers:
        - name: headway
          resources:
            requests: {cpu: 2, memory: 4Gi}
            limits: {memory: 4Gi, nvidia.com/gpu: null}
      volumes:
        - name: cache
          persistentVolumeClaim: null
          emptyDir: {}
