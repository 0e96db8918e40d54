"""Metric definitions, their canonical distance functions, and the bounds that let a backend prune rows."""
