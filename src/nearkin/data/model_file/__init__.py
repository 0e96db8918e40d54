"""The model file: a fitted model or an index as JSON and plain arrays, which loads without running code.

`container` holds the byte layout, `codec` maps Python values to JSON, `estimators` converts one estimator, and
`registry` lists the classes that a file may name. docs/model-file.md specifies the format.
"""

from nearkin.data.model_file.container import MAGIC
from nearkin.data.model_file.storage import SavedModel, load, open_model, save

__all__ = ["MAGIC", "SavedModel", "load", "open_model", "save"]
