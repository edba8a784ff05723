"""floodmark: a streaming DDoS detector for IoT fleets."""
