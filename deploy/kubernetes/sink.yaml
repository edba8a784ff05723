# One sink for each store: two would both send every notification.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: floodmark-sink
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: floodmark-sink}
  template:
    metadata:
      labels: {app.kubernetes.io/name: floodmark-sink}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      containers:
        - name: floodmark
          image: floodmark
          args: [sink]
          envFrom:
            - configMapRef: {name: floodmark}
            - secretRef: {name: floodmark-sink}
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
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 1Gi}
