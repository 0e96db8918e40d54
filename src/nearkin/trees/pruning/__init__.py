"""Pruning of a built tree: by node costs, on held-out rows, and by the error estimates of C4.5."""
