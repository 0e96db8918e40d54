"""The stored form of an `Index`. The keys are part of the model file format, and must not change."""

__lazy_modules__ = ["scipy.sparse"]

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from nearkin.runtime.errors import InputError
from nearkin.search.conversion import is_sparse

type IndexState = dict[str, Any]
"""A flat dict of arrays and JSON values."""

METRIC_PARAMETER_PREFIX = "metric_params."


def export_index_state(arguments: dict[str, Any]) -> IndexState:
    """Convert the arguments of `Index`. Options that describe the machine, such as `n_jobs`, are not stored."""
    if not isinstance(arguments["metric"], str) or arguments["metric"] == "pyfunc":
        raise InputError("An index whose metric is a function or an object cannot be saved. Use a named metric.")
    state: IndexState = {key: arguments[key] for key in ("metric", "algorithm", "split", "column_names")}
    state["p"] = np.array([arguments["p"] or 2], np.float64)  # an array, because JSON has no infinity
    state |= {key: arguments[key] for key in ("ids", "groups") if arguments[key] is not None}
    for name, value in (arguments["metric_params"] or {}).items():
        if value is not None:
            state[METRIC_PARAMETER_PREFIX + name] = np.array(value, np.float64)[None]
    rows = arguments["X"]
    if is_sparse(rows):
        state |= {"values": rows.data, "columns": rows.indices, "offsets": rows.indptr, "width": rows.shape[1]}
    elif rows is not None:
        state["rows"] = rows
    return state


def parse_index_state(state: IndexState) -> dict[str, Any]:
    """Return the arguments of `Index` for a state that may be corrupt."""
    try:
        rows = state.get("rows")
        if "offsets" in state:
            shape = len(state["offsets"]) - 1, state["width"]
            rows = csr_array((state["values"], state["columns"], state["offsets"]), shape=shape)
            rows.check_format(full_check=True)
        metric_params = {
            key.removeprefix(METRIC_PARAMETER_PREFIX): value[0]
            for key, value in state.items()
            if key.startswith(METRIC_PARAMETER_PREFIX)
        }
        return {
            "X": rows,
            "metric": str(state["metric"]),
            "p": float(state["p"][0]),
            "metric_params": metric_params or None,
            "algorithm": str(state["algorithm"]),
            "split": str(state["split"]),
            "ids": state.get("ids"),
            "groups": state.get("groups"),
            "column_names": [str(name) for name in state["column_names"]],
        }
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"The stored index is corrupt: {error!r}.") from error
