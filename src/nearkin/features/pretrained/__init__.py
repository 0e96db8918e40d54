"""Embeddings from pretrained networks. PyTorch is an optional dependency, imported on first use."""
