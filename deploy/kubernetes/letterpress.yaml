apiVersion: apps/v1
kind: Deployment
metadata:
  name: letterpress
spec:
  selector:
    matchLabels: { app: letterpress }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: { app: letterpress }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      enableServiceLinks: false # the Service would set LETTERPRESS_PORT to a URL
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 40 # over the shutdown's delay and grace together
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: letterpress }
      containers:
        - name: letterpress
          image: registry.example/letterpress:0.3.0 # build the Dockerfile, and push it to your own registry
          ports:
            - { name: http, containerPort: 8000 }
          env:
            - { name: LETTERPRESS_SHUTDOWN_DELAY, value: "5" } # endpoints are removed while the pod stops, not before
            - { name: LETTERPRESS_SHUTDOWN_GRACE, value: "30" }
          envFrom:
            - secretRef: { name: letterpress, optional: true } # LETTERPRESS_API_KEY
          resources:
            requests: { cpu: "2", memory: 512Mi }
            limits: { cpu: "2", memory: 1Gi }
          startupProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            httpGet: { path: /ready, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: cache, mountPath: /cache }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: cache, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: letterpress
spec:
  selector: { app: letterpress }
  ports:
    - { name: http, port: 8000, targetPort: http }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: letterpress
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: letterpress }
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 70 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: letterpress
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: letterpress }
