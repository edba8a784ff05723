apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: floodmark-worker
spec:
  scaleTargetRef: {name: floodmark-worker}
  minReplicaCount: 2 # enough to hold every site within --max-sites
  maxReplicaCount: 12 # the number of partitions
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: # slowly, because each change moves sites
          stabilizationWindowSeconds: 900
          policies:
            - {type: Pods, value: 1, periodSeconds: 300}
  triggers:
    - type: kafka
      authenticationRef: {name: floodmark-scaler}
      metadata:
        bootstrapServers: set in kustomization.yaml
        consumerGroup: floodmark.workers
        topic: floodmark.records
        offsetResetPolicy: earliest
        lagThreshold: "10000" # messages for each worker
        sasl: scram_sha512
        tls: enable
    # Workers that just keep up have no lag. This keeps them from being removed until they fall behind again.
    - type: cpu
      metricType: Utilization
      metadata: {value: "70"}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: floodmark-scaler
spec:
  secretTargetRef:
    - {parameter: username, name: floodmark-scaler, key: username}
    - {parameter: password, name: floodmark-scaler, key: password}
    - {parameter: ca, name: floodmark-kafka-ca, key: ca.pem}
