apiVersion: apps/v1
kind: Deployment
metadata:
  name: headway
spec:
  replicas: 2
  # An old pod goes only once a new one has passed its golden check, which takes one spare GPU.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  minReadySeconds: 10
  progressDeadlineSeconds: 2400
  template:
    spec:
      # The Service would otherwise set HEADWAY_PORT to its own URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # Longer than HEADWAY_DRAIN_SECONDS plus HEADWAY_SHUTDOWN_SECONDS.
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: headway
      containers:
        - name: headway
          image: headway # Name your own registry and tag with `images:`.
          ports:
            - {name: http, containerPort: 8000}
          envFrom:
            - configMapRef: {name: headway-settings}
          env:
            - name: HEADWAY_API_KEY
              valueFrom:
                secretKeyRef: {name: headway, key: api-key}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: headway, key: hf-token, optional: true}
            # Torch would otherwise start a thread for each of the node's cores.
            - name: OMP_NUM_THREADS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
          resources:
            requests: {cpu: 4, memory: 16Gi}
            limits: {memory: 16Gi, nvidia.com/gpu: 1}
          # Half an hour to download, load and pass the first golden check.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 360
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: models, mountPath: /config, readOnly: true}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: models
          configMap: {name: headway-models}
        - name: cache
          persistentVolumeClaim: {claimName: headway-cache}
        # Uploads and spilled frames. A full volume refuses a request, where a full emptyDir would evict the pod.
        - name: tmp
          ephemeral:
            volumeClaimTemplate:
              spec:
                accessModes: [ReadWriteOnce]
                resources:
                  requests:
                    storage: 50Gi
