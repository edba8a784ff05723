apiVersion: apps/v1
kind: Deployment
metadata:
  name: floodmark-console
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: floodmark-console}
  template:
    metadata:
      labels: {app.kubernetes.io/name: floodmark-console}
    spec:
      containers:
        - name: floodmark
          image: floodmark
          args: [console, --address, "0.0.0.0:8410"]
          envFrom:
            - configMapRef: {name: floodmark}
            - secretRef: {name: floodmark-console}
          ports:
            - {name: http, containerPort: 8410}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            failureThreshold: 18
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: floodmark-console
spec:
  selector: {app.kubernetes.io/name: floodmark-console}
  ports:
    - {name: http, port: 8410, targetPort: http}
