"""The detector on Kafka. `loop` is the place to start reading."""
