"""Transformers for images in general, and the kernels that they share."""
