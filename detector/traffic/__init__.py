"""Detection on flow records: windows of each host's traffic, their flood shapes, and incidents."""
