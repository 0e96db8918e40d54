"""Input validation, target encoding and serialization, shared by all estimators and transformers."""
