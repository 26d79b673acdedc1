# Two replicas with a GPU each. Name your image, then:
#
#   kubectl create secret generic hunch --from-file=api-keys
#   kubectl apply --filename tools/deploy/kubernetes.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hunch
spec:
  replicas: 2
  strategy:
    # An update needs no spare GPU.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  # Longer than the startup probe waits.
  progressDeadlineSeconds: 2100
  selector:
    matchLabels: {app.kubernetes.io/name: hunch}
  template:
    metadata:
      labels: {app.kubernetes.io/name: hunch}
    spec:
      # Or the Service below would set HUNCH_PORT to a URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # Longer than preStop and the drain together.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: hunch
          image: registry.example/hunch:0.1.0
          env:
            - {name: HUNCH_MODEL, value: d3-ultra-nvfp4}
            - {name: HUNCH_DEVICE, value: cuda}
            - {name: HUNCH_API_KEY_FILE, value: /etc/hunch/api-keys}
            - {name: HUNCH_DRAIN_SECONDS, value: "30"}
          ports:
            - {name: http, containerPort: 8015}
          resources:
            requests: {nvidia.com/gpu: 1, cpu: 4, memory: 8Gi, ephemeral-storage: 30Gi}
            limits: {nvidia.com/gpu: 1}
          # Half an hour, for the model's download.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 900
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Requests still arrive until every node has heard that the pod is leaving.
            preStop:
              exec: {command: [sleep, "5"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /var/cache/hunch}
            - {name: knowledge, mountPath: /var/lib/hunch}
            - {name: keys, mountPath: /etc/hunch, readOnly: true}
      volumes:
        - {name: cache, emptyDir: {}}
        - {name: knowledge, persistentVolumeClaim: {claimName: hunch-knowledge}}
        - {name: keys, secret: {secretName: hunch}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: hunch-knowledge
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: hunch
spec:
  selector: {app.kubernetes.io/name: hunch}
  ports:
    - {name: http, port: 8015, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hunch
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: hunch}
