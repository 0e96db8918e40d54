"""Dividing rows into segments, and choosing the fastest backend for each segment and workload."""
