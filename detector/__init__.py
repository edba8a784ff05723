"""Record batches in; verdicts and incidents out."""
