"""What producers, the detector and sinks share: records, their encoding, topics and Kafka access."""
