"""Where verdicts and incidents go: SQL, Parquet and notifications."""
