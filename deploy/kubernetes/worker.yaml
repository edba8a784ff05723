# Workers keep their state in Kafka, so they need no volume. scaling.yaml sets their number.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: floodmark-worker
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: floodmark-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: floodmark-worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      containers:
        - name: floodmark
          image: floodmark
          args: [worker]
          envFrom:
            - configMapRef: {name: floodmark}
            - secretRef: {name: floodmark-worker}
          ports:
            - {name: http, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            failureThreshold: 18
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: floodmark-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: floodmark-worker}
