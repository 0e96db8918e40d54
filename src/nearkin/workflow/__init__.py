"""The commands as functions that return result objects, for the command line, the report and `nearkin.evaluate`.

`task` reads and splits the data, `model_selection` chooses hyperparameters, `models` defines each model, and
`evaluate`, `fit`, `predict` and `audit` combine them. `nearkin --help` imports `config` and the model registry, so
those modules import NumPy, Numba and scikit-learn lazily.
"""
