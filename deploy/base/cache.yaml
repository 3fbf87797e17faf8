# Downloaded and packed weights, golden series and compiled kernels, shared by the replicas.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: headway-cache
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 30Gi
