"""The models. To add one, subclass `spec.ModelSpec` in a new module and add an instance to `registry.MODELS`."""
