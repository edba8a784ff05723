# The central services. Kafka, PostgreSQL, KEDA and the secrets come first: see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: floodmark
resources: [worker.yaml, scaling.yaml, sink.yaml, console.yaml]

images:
  - name: floodmark
    newName: registry.example.com/floodmark
    newTag: 0.1.0

configMapGenerator:
  - name: floodmark
    literals:
      - FLOODMARK_BROKERS=kafka.example.com:9093
      - FLOODMARK_PARTITIONS=12
      - FLOODMARK_METRICS=0.0.0.0:9464
      - FLOODMARK_KAFKA_CA_FILE=/etc/floodmark/ca.pem

patches:
  - path: pod.yaml
    target: {kind: Deployment}

# The scaler watches the same brokers as the workers.
replacements:
  - source: {kind: ConfigMap, name: floodmark, fieldPath: data.FLOODMARK_BROKERS}
    targets:
      - select: {kind: ScaledObject}
        fieldPaths: ["spec.triggers.[type=kafka].metadata.bootstrapServers"]
