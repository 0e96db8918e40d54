"""Splitting rows without leakage, and choosing hyperparameters by cross-validation on the training rows."""
