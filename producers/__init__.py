"""Files, interfaces and flow exporters in; record batches out."""
